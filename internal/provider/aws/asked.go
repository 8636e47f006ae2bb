package aws

import (
	"context"
	"errors"
	"strings"

	"github.com/drover-project/drover/internal/store"
)

// askedPrefix has an object for each call that creates something and has no token. It is written
// first, so that whoever makes the call again looks long enough for the result of the last.
const askedPrefix = "asked/"

// createOnce makes a call that must not be made twice. found looks for its result.
func (b *bucket) createOnce(ctx context.Context, request string, found func() (bool, error), create func() error) error {
	_, err := b.PutObject(ctx, askedPrefix+request, strings.NewReader(""), store.IfAbsent)
	doubt := errors.Is(err, store.ErrConflict)
	if err != nil && !doubt {
		return err
	}
	shows := func() (awaited string, err error) {
		if has, err := found(); has || err != nil {
			return "", err
		}
		return "AWS does not list it", nil
	}
	for range 3 {
		if doubt {
			if err := await(ctx, propagation/4, shows); !notYet(err) {
				return err
			}
		}
		if err = settle(ctx, create); err == nil {
			return await(ctx, propagation, shows)
		}
		if doubt = inDoubt(err); !doubt {
			break
		}
	}
	return err
}
