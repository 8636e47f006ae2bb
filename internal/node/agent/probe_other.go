//go:build !linux

package agent

import (
	"context"
	"errors"
)

func answerProbe(context.Context, string) ([]byte, error) { return nil, errors.ErrUnsupported }
