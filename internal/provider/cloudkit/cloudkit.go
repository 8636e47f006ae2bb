// Package cloudkit has what the cloud providers share: the resource framework, the retry policy, tags,
// launch tokens, the rules for a store in a bucket, and helpers for SDK values.
package cloudkit

import (
	"time"

	"github.com/drover-project/drover/internal/retry"
)

// Retry is the backoff for every wait on a cloud. A provider adds the timeout, and the errors to retry.
var Retry = retry.Policy{Delay: 250 * time.Millisecond, Growth: 0.25, MaxDelay: 10 * time.Second}
