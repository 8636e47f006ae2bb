package oci

import (
	"context"
	"fmt"
	"strings"
	"testing"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"
)

// succeed is an operation with an empty response.
func succeed[Request, Response any](context.Context, Request) (response Response, _ error) {
	return response, nil
}

func TestMissingFieldPanics(t *testing.T) {
	ctx := t.Context()
	for want, call := range map[string]func(){
		"has no field Page": func() {
			_, _ = List[identity.AvailabilityDomain](ctx,
				succeed[identity.ListAvailabilityDomainsRequest, identity.ListAvailabilityDomainsResponse], identity.ListAvailabilityDomainsRequest{})
		},
		"has no field FreeformTags": func() { Updater(succeed[core.GetVcnRequest, core.GetVcnResponse]) },
		"has no field OpcRetryToken": func() {
			create := NewCreate(succeed[core.UpdateSubnetRequest, core.UpdateSubnetResponse], core.UpdateSubnetDetails{}, nil)
			_ = create.Send(ctx, nil)
		},
		"has no field OpcWorkRequestId": func() { WorkRequestID(core.DeleteVcnResponse{}) },
		"has no field Id":               func() { HeaderOf(engine.AddonSummary{}) },
		"has 0 path parameters":         func() { _, _ = ByID(ctx, succeed[core.ListVcnsRequest, core.ListVcnsResponse], "id") },
		"has 2 path parameters":         func() { _, _ = ByID(ctx, succeed[engine.DeleteNodeRequest, engine.DeleteNodeResponse], "id") },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("the panic is %s", got)
				}
			}()
			call()
		})
	}
}
