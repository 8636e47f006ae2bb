package asg

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

type reservationRequest = ec2types.LaunchTemplateCapacityReservationSpecificationRequest

func reservationData(c awsconfig.CapacityReservation) *reservationRequest {
	if c == (awsconfig.CapacityReservation{}) {
		return nil
	}
	data := &reservationRequest{CapacityReservationPreference: ec2types.CapacityReservationPreference(c.Preference)}
	if c.ID != "" || c.ResourceGroupARN != "" {
		data.CapacityReservationTarget = &ec2types.CapacityReservationTarget{
			CapacityReservationId: cloudkit.NilIfZero(c.ID), CapacityReservationResourceGroupArn: cloudkit.NilIfZero(c.ResourceGroupARN),
		}
	}
	return data
}

func declareReservation(template *tf.Block, data *reservationRequest) {
	if data == nil {
		return
	}
	b := template.Block("capacity_reservation_specification").
		Set("capacity_reservation_preference", tf.Optional(data.CapacityReservationPreference, tf.String))
	if target := data.CapacityReservationTarget; target != nil {
		b.Block("capacity_reservation_target").Set("capacity_reservation_id", infra.IfSet(target.CapacityReservationId, tf.String)).
			Set("capacity_reservation_resource_group_arn", infra.IfSet(target.CapacityReservationResourceGroupArn, tf.String))
	}
}

// reservationCheck compares a pool with the one reservation that it names.
type reservationCheck struct {
	*Pools
	name  string
	pool  awsconfig.Pool
	found *cloudkit.Lazy[ec2types.CapacityReservation]
}

// AddReservationChecks refuses a pool that could never launch in its reservation, and warns of one that has ended or is too small.
func (p *Pools) AddReservationChecks() {
	for _, name := range p.Inputs.Pools {
		pool := p.File.Pools[name]
		if pool.CapacityReservation.ID == "" {
			continue
		}
		c := reservationCheck{Pools: p, name: name, pool: pool}
		c.found = cloudkit.NewLazy(c.describe)
		p.AddCheck(c.check)
		p.Graph.Warn(c.warnings)
	}
}

// describe returns the zero value for one that does not exist.
func (c reservationCheck) describe(ctx context.Context) (ec2types.CapacityReservation, error) {
	id := c.pool.CapacityReservation.ID
	out, err := c.EC2.DescribeCapacityReservations(ctx, &ec2.DescribeCapacityReservationsInput{CapacityReservationIds: []string{id}})
	found, _ := cloudkit.First(cloudkit.Deref(out).CapacityReservations, func(r ec2types.CapacityReservation) bool {
		return cloudkit.Deref(r.CapacityReservationId) == id
	})
	return found, awsapi.IgnoreCodes(awsapi.IgnoreNotFound(err), "InvalidCapacityReservationId.Malformed")
}

// unusable says why nothing can launch in a reservation now, or is empty.
func (c reservationCheck) unusable(found ec2types.CapacityReservation) string {
	switch found.State {
	case ec2types.CapacityReservationStateActive:
		return ""
	case "":
		return "this account has no capacity reservation " + c.pool.CapacityReservation.ID + " in " + c.Region
	}
	return fmt.Sprintf("the capacity reservation %s is %s", c.pool.CapacityReservation.ID, found.State)
}

func (c reservationCheck) check(ctx context.Context) error {
	if err := (cloudkit.Dependencies{c.found, c.Groups, c.AllSubnets()}).Load(ctx); err != nil {
		return err
	}
	refuse := func(format string, args ...any) error {
		return c.File.Problem("pools."+c.name+".capacityReservation", format, args...)
	}
	found, zones := c.found.Peek(), c.pool.Zones
	for _, id := range c.pool.Subnets {
		subnet, _ := c.ExistingSubnet(id)
		zones = append(zones, cloudkit.Deref(subnet.AvailabilityZone))
	}
	// A reservation that ends under a pool must not stop the rest of the file from being applied.
	isNew := !slices.ContainsFunc(c.Groups.Peek(), func(g awsapi.Group) bool { return g.Pool() == c.name })
	switch zone, machine := cloudkit.Deref(found.AvailabilityZone), cloudkit.Deref(found.InstanceType); {
	case c.unusable(found) != "" && isNew:
		return refuse("%s", c.unusable(found))
	case found.State == "":
	case found.ReservationType == ec2types.CapacityReservationTypeCapacityBlock:
		return refuse("that is a Capacity Block, and drover uses only On-Demand Capacity Reservations")
	case machine != c.pool.Machine:
		return refuse("the reservation is for %s, and the pool's machine is %s", machine, c.pool.Machine)
	case len(cloudkit.Without(zones, []string{zone})) > 0:
		return refuse("the reservation is in %s, so the pool must be only there", zone)
	}
	return nil
}

func (c reservationCheck) warnings(ctx context.Context) []string {
	found, err := c.found.Get(ctx)
	_, size := c.pool.Bounds()
	total, surge := int(cloudkit.Deref(found.TotalInstanceCount)), c.pool.Roll.Surge.Up(size)
	switch {
	case err != nil:
		return []string{"pool " + c.name + ": its capacity reservation cannot be read: " + err.Error()}
	case c.unusable(found) != "":
		return []string{"pool " + c.name + " cannot launch: " + c.unusable(found)}
	case total < size:
		return []string{fmt.Sprintf("pool %s may have %d machines, and its capacity reservation holds %d", c.name, size, total)}
	case total < size+surge:
		return []string{fmt.Sprintf("pool %s needs room for %d machines in a roll, and its capacity reservation holds %d: reserve more, or lower roll.surge", c.name, size+surge, total)}
	}
	return nil
}
