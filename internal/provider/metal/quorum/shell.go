package quorum

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"

	"github.com/drover-project/drover/internal/node/boot"
)

// Runner runs scripts on a host. Only a script passed to Run may contain a secret.
type Runner interface {
	Run(ctx context.Context, script string) (string, error)
	Stream(ctx context.Context, script string, in io.Reader, out io.Writer) error
}

// Shell is a Disk on another host. It uses only standard tools, so that the store works before drover
// is installed there, and when none of it runs.
type Shell struct {
	Host Runner
	Dir  string
}

const voteScript = `[ -e "$dir/id" ] || exit 0
cd "$dir"
read -r id _ <id
case " $to " in *" $id "*) ;; *) ballot=0 ;; esac
[ "$ballot" = 0 ] || { exec 9>lock; flock -w 20 9; }
promised=0 accepted=0 granted=false
[ ! -e promise ] || read -r promised <promise
[ ! -e value ] || { exec 8<value; read -r accepted <&8; }
[ "$promised" -ge "$accepted" ] || promised=$accepted
put() { printf '%s\n%s\n' "$ballot" "$document" >new; sync new; mv new "$1"; sync .; granted=true; }
if [ -z "$document" ] && [ "$ballot" -gt "$promised" ]; then put promise; fi
if [ -n "$document" ] && [ "$ballot" != 0 ] && [ "$ballot" -ge "$promised" ]; then put value; fi
echo "$id $promised $accepted $granted"
[ -n "$document" ] || [ "$accepted" = 0 ] || [ "$accepted" = "$have" ] || cat <&8
`

func (s Shell) script(body string) string { return "dir=" + boot.ShellQuote(s.Dir) + "\n" + body }

// Vote implements Replica.
func (s Shell) Vote(ctx context.Context, request Request) (state State, err error) {
	variables := fmt.Sprintf("to=%s ballot=%d have=%d document=%s\n",
		boot.ShellQuote(strings.Join(request.To, " ")), request.Ballot, request.Have, boot.ShellQuote(string(request.Document)))
	out, err := s.Host.Run(ctx, s.script(variables+voteScript))
	if err != nil || out == "" {
		return state, err
	}
	header, document, _ := strings.Cut(out, "\n")
	if _, err := fmt.Sscan(header, &state.ID, &state.Promised, &state.Accepted, &state.Granted); err != nil {
		return State{}, fmt.Errorf("its copy of the store is damaged: %w", err)
	}
	state.Document = []byte(document)
	return state, nil
}

// Create gives the host a replica unless it has one, and returns its id. A wiped host gets
// a new id, so that it cannot vote as the replica whose promises it has lost.
func (s Shell) Create(ctx context.Context, cluster string) (id string, err error) {
	return s.Host.Run(ctx, s.script(fmt.Sprintf(`mkdir -p "$dir/files"; cd "$dir"; exec 9>lock; flock -w 20 9
[ -e id ] || { echo %s >new; sync new; mv new id; sync . ..; }
read -r id _ <id; echo "$id"`, boot.ShellQuote(rand.Text()[:12]+" "+cluster))))
}

// Erase removes the replica, starting with its id.
func (s Shell) Erase(ctx context.Context) error {
	_, err := s.Host.Run(ctx, s.script(`rm -f "$dir/id"; rm -rf "$dir"`))
	return err
}

// Files implements Replica.
func (s Shell) Files(ctx context.Context) ([]string, error) {
	out, err := s.Host.Run(ctx, s.script(`ls "$dir/files"`))
	return strings.Fields(out), err
}

// Open implements Replica.
func (s Shell) Open(ctx context.Context, sum string) (io.ReadCloser, error) {
	if err := validateChecksum(sum); err != nil {
		return nil, err
	}
	if _, err := s.Host.Run(ctx, s.script(`ls "$dir/files/`+sum+`"`)); err != nil {
		return nil, err
	}
	content, feed := io.Pipe()
	go func() { feed.CloseWithError(s.Host.Stream(ctx, s.script(`cat "$dir/files/`+sum+`"`), nil, feed)) }()
	return content, nil
}

// Receive implements Replica.
func (s Shell) Receive(ctx context.Context, sum string, content io.Reader) error {
	if err := validateChecksum(sum); err != nil {
		return err
	}
	return s.Host.Stream(ctx, s.script(`cd "$dir/files"; sum=`+sum+`
trap 'rm -f partial$$' EXIT
cat >partial$$
[ "$(sha256sum <partial$$)" = "$sum  -" ] || { echo "file $sum arrived damaged" >&2; exit 1; }
sync partial$$; mv partial$$ $sum; sync .`), content, nil)
}
