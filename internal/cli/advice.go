package cli

import (
	"errors"
	"strings"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
)

// withAdvice adds the next step to errors that any command can return.
func withAdvice(err error) string {
	text := err.Error()
	lower := strings.ToLower(text)
	// Matched by its text, since the error may come from another program or machine.
	diskFull := strings.Contains(lower, "no space left on device")
	_, onNewMachine := errors.AsType[*roll.Failure](err)
	switch {
	case diskFull && onNewMachine:
		return text + "\nThat machine's disk is too small. Give its pool a larger one, or on local and\nmetal make room on the host."
	case diskFull:
		return text + "\nA disk is full. Make room on it, and run the same command again. If it is this\nmachine's, DROVER_CACHE can be emptied, or set to a directory on another disk."
	case errors.Is(err, nodegroup.ErrDenied) && !strings.Contains(lower, "expired"):
		return text + "\nCheck whose credentials are in use, and that they are current and have this\npermission. Then run the same command again."
	}
	return text
}
