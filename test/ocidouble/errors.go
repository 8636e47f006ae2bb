package ocidouble

import (
	"fmt"
	"net/http"
)

// An errorResponse travels as a panic, from any depth of validation to attempt, so
// that an operation reads as the list of OCI's rules.
type errorResponse struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func refuse(status int, code, format string, args ...any) {
	panic(&errorResponse{status, code, fmt.Sprintf(format, args...)})
}

func invalid(format string, args ...any) {
	refuse(http.StatusBadRequest, "InvalidParameter", format, args...)
}

func missing(name string) { refuse(http.StatusBadRequest, "MissingParameter", "%s is required", name) }

func notFound() {
	refuse(http.StatusNotFound, "NotAuthorizedOrNotFound", "Authorization failed or requested resource not found.")
}

func conflict(format string, args ...any) { refuse(http.StatusConflict, "Conflict", format, args...) }

func incorrectState(res *resource) {
	refuse(http.StatusConflict, "IncorrectState", "The %s %s is %s", res.kind.name, res.name(), res.state)
}

// attempt runs f and returns its refusal, if any.
func attempt(f func()) (refused *errorResponse) {
	defer func() {
		if cause := recover(); cause != nil {
			var ours bool
			refused, ours = cause.(*errorResponse)
			if !ours {
				panic(cause)
			}
		}
	}()
	f()
	return nil
}
