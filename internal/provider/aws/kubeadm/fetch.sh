# Prints an object of the store. Arguments: region, account, bucket, its host, key.
set -eu
case $(curl --version) in "curl 7."[0-7]* | "curl 7.8"[0-6]*) echo "curl must be 7.87 or newer to sign requests for S3" >&2 && exit 1 ;; esac
metadata=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
ask() { curl -fsS --noproxy "*" -m 10 "$@"; }
token=$(ask -X PUT -H "X-aws-ec2-metadata-token-ttl-seconds: 60" "${metadata%/}/latest/api/token")
# Secrets go through standard input, where no other process can read them.
get() { echo "header = \"X-aws-ec2-metadata-token: $token\"" | ask -K - "${metadata%/}/latest/meta-data/iam/security-credentials/$1"; }
credentials=$(get "$(get "")")
field() { printf %s "$credentials" | tr , "\n" | sed -n "s/.*\"$1\" *: *\"\([^\"]*\)\".*/\1/p"; }
url=https://$4/$5
[ -z "${AWS_ENDPOINT_URL:-}" ] || url=${AWS_ENDPOINT_URL%/}/$3/$5
printf "user = \"%s:%s\"\nheader = \"x-amz-security-token: %s\"\n" "$(field AccessKeyId)" "$(field SecretAccessKey)" "$(field Token)" |
	curl -fsS -K - --connect-timeout 10 --speed-time 30 --aws-sigv4 "aws:amz:$1:s3" \
		-H "x-amz-content-sha256: UNSIGNED-PAYLOAD" -H "x-amz-expected-bucket-owner: $2" "$url"
