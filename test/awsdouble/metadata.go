package awsdouble

import (
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

const (
	tokenHeader     = "X-Aws-Ec2-Metadata-Token"
	tokenLifeHeader = tokenHeader + "-Ttl-Seconds"
	sixHours        = 6 * 60 * 60
)

// Metadata returns the instance metadata service, in its second version only. It finds the instance
// by the request's source address.
func (c *Cloud) Metadata() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, httpRequest *http.Request) {
		source, _ := netip.ParseAddrPort(httpRequest.RemoteAddr) // no instance has the zero address
		status, text := http.StatusForbidden, ""
		c.read(func() {
			if i := c.instanceAt(source.Addr()); i != nil && i.metadata.endpoint == "enabled" {
				status, text = c.answerMetadata(i, httpRequest)
			}
		})
		w.Header().Set("Content-Type", "text/plain")
		if status == http.StatusOK && httpRequest.Method == http.MethodPut {
			w.Header().Set(tokenLifeHeader, httpRequest.Header.Get(tokenLifeHeader))
		}
		w.WriteHeader(status)
		fmt.Fprint(w, text)
	})
}

// metadataToken holds its own expiry, and is good for one instance.
func metadataToken(i *instance, expiry int64) string {
	return fmt.Sprintf("%d-%s", expiry, digest(fmt.Append(nil, i.id, expiry))[:40])
}

func (c *Cloud) answerMetadata(i *instance, httpRequest *http.Request) (status int, text string) {
	if httpRequest.URL.Path == "/latest/api/token" {
		switch life, err := strconv.Atoi(httpRequest.Header.Get(tokenLifeHeader)); {
		case httpRequest.Method != http.MethodPut:
			return http.StatusMethodNotAllowed, ""
		case httpRequest.Header.Get("X-Forwarded-For") != "":
			return http.StatusForbidden, ""
		case err != nil || life < 1 || life > sixHours:
			return http.StatusBadRequest, ""
		default:
			return http.StatusOK, metadataToken(i, c.now.Add(seconds(life)).Unix())
		}
	}
	token := httpRequest.Header.Get(tokenHeader)
	stamp, _, _ := strings.Cut(token, "-")
	if expiry, err := strconv.ParseInt(stamp, 10, 64); err != nil || token != metadataToken(i, expiry) || c.now.Unix() > expiry {
		return http.StatusUnauthorized, ""
	}
	if httpRequest.Method != http.MethodGet {
		return http.StatusMethodNotAllowed, ""
	}

	files, path := c.metadataFiles(i), strings.Trim(strings.TrimPrefix(httpRequest.URL.Path, "/latest"), "/")
	if text, found := files[path]; found {
		return http.StatusOK, text
	}
	var listed []string
	for _, name := range sortedKeys(files) {
		if rest, within := strings.CutPrefix(name, path+"/"); within {
			listed = union(listed, strings.SplitAfter(rest, "/")[0])
		}
	}
	if len(listed) == 0 {
		return http.StatusNotFound, ""
	}
	return http.StatusOK, strings.Join(listed, "\n")
}

func (c *Cloud) metadataFiles(i *instance) map[string]string {
	port, stamp := i.port, func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	mac := "network/interfaces/macs/" + port.mac() + "/"
	data := map[string]string{
		"instance-id": i.id, "instance-type": i.model, "ami-id": i.image.id, "instance-life-cycle": "on-demand",
		"hostname": i.hostname(), "local-hostname": i.hostname(), "local-ipv4": port.address.String(), "public-ipv4": port.public,
		"mac": port.mac(), "services/domain": "amazonaws.com", "services/partition": "aws",
		"placement/region": Region, "placement/availability-zone": i.subnet.zone, "placement/availability-zone-id": zoneID(i.subnet.zone),

		"autoscaling/target-lifecycle-state": inService,

		mac + "device-number": "0", mac + "interface-id": port.id, mac + "local-ipv4s": port.address.String(), mac + "mac": port.mac(),
		mac + "subnet-id": i.subnet.id, mac + "subnet-ipv4-cidr-block": i.subnet.cidr.String(),
		mac + "vpc-id": i.subnet.vpc.id, mac + "vpc-ipv4-cidr-block": i.subnet.vpc.cidr.String(),
		mac + "vpc-ipv4-cidr-blocks": i.subnet.vpc.cidr.String(), mac + "security-group-ids": strings.Join(mapSlice(port.groups, idOf), "\n"),
	}
	if i.spot {
		data["instance-life-cycle"] = "spot"
	}
	if oneOf(i.lifecycle, terminatingWait, terminatingProceed) { // not while its load balancers drain it
		data["autoscaling/target-lifecycle-state"] = "Terminated"
	}
	if !i.reclaimAt.IsZero() {
		data["spot/instance-action"] = string(renderJSON(doc{"action": "terminate", "time": stamp(i.reclaimAt)}))
	}
	if creds := c.credentialsOf(i); creds != (Credentials{}) {
		data["iam/info"] = string(renderJSON(doc{"Code": "Success", "InstanceProfileArn": i.profile.arn, "InstanceProfileId": i.profile.id}))
		data["iam/security-credentials/"+i.role().name] = string(renderJSON(doc{
			"Code": "Success", "Type": "AWS-HMAC", "LastUpdated": stamp(c.now), "Expiration": stamp(c.now.Add(seconds(sixHours))),
			"AccessKeyId": creds.AccessKeyID, "SecretAccessKey": creds.SecretAccessKey, "Token": creds.SessionToken,
		}))
	}
	if i.metadata.tags == "enabled" {
		for key, value := range i.tags {
			data["tags/instance/"+key] = value
		}
	}

	files := map[string]string{"dynamic/instance-identity/document": string(renderJSON(doc{
		"accountId": Account, "architecture": i.image.arch, "availabilityZone": i.subnet.zone, "imageId": i.image.id, "instanceId": i.id,
		"instanceType": i.model, "pendingTime": stamp(i.createdAt), "privateIp": port.address, "region": Region, "version": "2017-09-30",
	}))}
	if len(i.userData) > 0 {
		files["user-data"] = string(i.userData)
	}
	for name, text := range data {
		if text != "" {
			files["meta-data/"+name] = text
		}
	}
	return files
}
