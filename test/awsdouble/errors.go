package awsdouble

import (
	"fmt"
	"net/http"
)

// An errorResponse travels as a panic, from any depth of validation to attempt, so
// that an operation reads as the list of AWS's rules.
type errorResponse struct {
	code
	commonError commonError // replaces the code, which then depends on the protocol
	message     string
}

// A code is an error as one service names it.
type code struct {
	status int
	name   string
}

// A commonError is an error that every service has, each under a name of its own.
type commonError int

const (
	invalidValue commonError = iota + 1
	missingValue
	unknownAction
	unknownKey
	badSignature
	skewed
	expired
	denied
	throttled
	failed
)

func (c code) refuse(format string, args ...any) {
	panic(&errorResponse{code: c, message: fmt.Sprintf(format, args...)})
}

func (t commonError) refuse(format string, args ...any) {
	panic(&errorResponse{commonError: t, message: fmt.Sprintf(format, args...)})
}

// refuse ends the operation with a 400.
func refuse(name, format string, args ...any) {
	code{http.StatusBadRequest, name}.refuse(format, args...)
}

// unmodelled refuses what AWS may well accept, under a code that no client can take for AWS's.
func unmodelled(format string, args ...any) {
	refuse("NotModelled", "awsdouble does not model %s", fmt.Sprintf(format, args...))
}

// attempt runs f and returns its refusal, if any.
func attempt(f func()) (refused *errorResponse) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *errorResponse:
			refused = cause
		default:
			panic(cause)
		}
	}()
	f()
	return nil
}
