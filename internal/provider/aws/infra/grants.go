package infra

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	kmstypes "github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/store"
)

// diskKeysKey lists the keys on which drover may have created a grant. Each stays until `down`, since a roll can go back to an earlier key.
const diskKeysKey = "aws/disk-keys.json"

// grantDelay is for a new grant to reach EC2. No call shows when it has.
const grantDelay = 15 * time.Second

// scalingOperations are those that Auto Scaling's documentation lists.
var scalingOperations = []kmstypes.GrantOperation{
	kmstypes.GrantOperationCreateGrant, kmstypes.GrantOperationDecrypt, kmstypes.GrantOperationDescribeKey, kmstypes.GrantOperationEncrypt,
	kmstypes.GrantOperationGenerateDataKey, kmstypes.GrantOperationGenerateDataKeyWithoutPlaintext,
	kmstypes.GrantOperationReEncryptFrom, kmstypes.GrantOperationReEncryptTo,
}

// keyGrant lets Auto Scaling, whose own role has no access to an account's keys, launch machines whose disks have one.
type keyGrant struct {
	*Stack
	key string
	// path is where the file names the key.
	path string
}

type grantState struct {
	id string
	// skipped is set if the key needs no grant of drover's, and unknown if the credentials may not look.
	skipped, unknown bool
}

// AddKeyGrants checks the keys of the file's disks, and lets Auto Scaling use them.
func (s *Stack) AddKeyGrants() (added cloudkit.Dependencies) {
	if s.Inputs.Destroy {
		s.addGrantRemoval()
		return nil
	}
	paths := s.File.DiskKeys()
	for _, key := range cloudkit.SortedKeys(paths) {
		g := keyGrant{s, key, paths[key]}
		grant := Add(s, &cloudkit.Resource[grantState]{
			Description: resource.Description{Kind: "key grant", Name: path.Base(key), Purpose: "lets Auto Scaling encrypt disks with that key", Access: true},
			Wanted:      true, Find: g.find, Create: g.create,
			Settings: func(grantState) (_, wanted []resource.Setting) {
				return nil, append(resource.Grants("key", key), resource.Grants("grantee", s.ScalingRoleARN())...)
			},
			// Each needs the previous ones, because they all write diskKeysKey.
		}, Terraform[grantState]{Declare: g.declare, OmitFromDiff: func() bool { return s.Placeholder }}, slices.Clone(added))
		added = append(added, grant)
		s.Graph.Warn(func(ctx context.Context) []string {
			if state, _, _ := grant.Get(ctx); state.unknown {
				return []string{"these credentials may not list the grants of " + key + ", so machines launch only if its key policy admits " + s.ScalingRoleARN()}
			}
			return nil
		})
	}
	s.AddExportStep(ExportStep{Declare: s.declareEarlierGrants})
	return added
}

// lookUp returns the id of the cluster's grant, or "".
func (g keyGrant) lookUp(ctx context.Context) (string, error) {
	in := &kms.ListGrantsInput{KeyId: &g.key, GranteePrincipal: new(g.ScalingRoleARN()), Limit: new(int32(100))}
	all, err := awsapi.AllPages(ctx, kms.NewListGrantsPaginator(g.KMS, in),
		func(page *kms.ListGrantsOutput) []kmstypes.GrantListEntry { return page.Grants })
	own, _ := cloudkit.First(all, func(grant kmstypes.GrantListEntry) bool { return cloudkit.Deref(grant.Name) == g.IAMName("disks") })
	// The filter's role does not exist before the account's first group.
	return cloudkit.Deref(own.GrantId), awsapi.IgnoreCodes(err, "InvalidArnException")
}

// checkKey refuses a key that EBS could not use. It reports whether the key is AWS's own, which needs no grant.
func (g keyGrant) checkKey(ctx context.Context) (awsManaged bool, _ error) {
	out, err := g.KMS.DescribeKey(ctx, &kms.DescribeKeyInput{KeyId: &g.key})
	switch key := cloudkit.Deref(cloudkit.Deref(out).KeyMetadata); {
	case errors.Is(err, nodegroup.ErrDenied):
		return false, nil
	case awsapi.IsNotFound(err):
		return false, g.File.Problem(g.path, "there is no KMS key %s", g.key)
	case err != nil:
		return false, err
	case !key.Enabled:
		return false, g.File.Problem(g.path, "the KMS key %s is %s, so no machine could launch with it", g.key, key.KeyState)
	case key.KeySpec != kmstypes.KeySpecSymmetricDefault:
		return false, g.File.Problem(g.path, "the KMS key %s is %s, and EBS takes only a symmetric encryption key", g.key, key.KeySpec)
	default:
		return key.KeyManager == kmstypes.KeyManagerTypeAws, nil
	}
}

func (g keyGrant) find(ctx context.Context) (state grantState, exists bool, err error) {
	var listErr error
	err = cloudkit.Concurrently(ctx, cloudkit.Into(&state.skipped, g.checkKey), func(ctx context.Context) error {
		state.id, listErr = g.lookUp(ctx)
		return nil
	})
	state.skipped = state.skipped || g.Settings.IAM.SkipKeyGrants
	switch {
	case err != nil, state.skipped:
		return state, true, err
	case errors.Is(listErr, nodegroup.ErrDenied):
		return grantState{unknown: true}, true, nil
	}
	return state, state.id != "", listErr
}

func (g keyGrant) create(ctx context.Context) (state grantState, err error) {
	recorded, err := ReadList[string](ctx, g.Bucket, diskKeysKey)
	if err != nil {
		return state, err
	}
	if _, err := store.Write(ctx, g.Bucket, diskKeysKey, cloudkit.SortedSet(append(recorded, g.key)), store.Always); err != nil {
		return state, err
	}
	// The same call returns the same grant.
	grant := func() error {
		out, err := g.KMS.CreateGrant(ctx, &kms.CreateGrantInput{
			KeyId: &g.key, Name: new(g.IAMName("disks")), GranteePrincipal: new(g.ScalingRoleARN()),
			RetiringPrincipal: new(g.accountARN()), Operations: scalingOperations,
		})
		state.id = cloudkit.Deref(cloudkit.Deref(out).GrantId)
		return err
	}
	noGrantee := func(err error) bool { return awsapi.HasCode(err, "InvalidArnException") }
	err = grant()
	if noGrantee(err) {
		// The account's first group would create the role, but only after it had tried to launch.
		_, err = g.IAM.CreateServiceLinkedRole(ctx, &iam.CreateServiceLinkedRoleInput{AWSServiceName: new(awsapi.ScalingService)})
		if awsapi.IgnoreCodes(err, "InvalidInput") != nil {
			return state, err
		}
		err = awsapi.RetryIf(ctx, noGrantee, grant)
	}
	if errors.Is(err, nodegroup.ErrDenied) {
		return state, fmt.Errorf("%w; if the key's policy admits %s already, set iam.skipKeyGrants", err, g.ScalingRoleARN())
	}
	if err == nil {
		retry.Sleep(ctx, grantDelay)
	}
	return state, err
}

// accountARN may retire the grant. That leaves it to IAM, so that `down` needs no right to revoke anyone's grants.
func (s *Stack) accountARN() string { return s.ARN("iam", "", s.Account, "root") }

// addGrantRemoval retires the grants for `down`. It skips a key that is gone, or whose owner has withdrawn the account's access.
func (s *Stack) addGrantRemoval() {
	list := func(ctx context.Context) (grants []kms.RetireGrantInput, _ error) {
		keys, err := ReadList[string](ctx, s.Bucket, diskKeysKey)
		if err != nil {
			return nil, err
		}
		for _, key := range cloudkit.SortedSet(append(keys, cloudkit.SortedKeys(s.File.DiskKeys())...)) {
			id, err := keyGrant{Stack: s, key: key}.lookUp(ctx)
			if awsapi.IgnoreNotFound(err) != nil && !errors.Is(err, nodegroup.ErrDenied) {
				return nil, err
			}
			if id != "" {
				grants = append(grants, kms.RetireGrantInput{KeyId: &key, GrantId: &id})
			}
		}
		return grants, nil
	}
	retire := func(ctx context.Context, grant kms.RetireGrantInput) error {
		return awsapi.IgnoreNotFound(cloudkit.Err(s.KMS.RetireGrant(ctx, &grant)))
	}
	Add(s, cloudkit.Leftovers("key grants", "for disks", list, list, retire), Terraform[[]kms.RetireGrantInput]{Obsolete: true})
}

// declare leaves the grant out of the first export, which launches nothing, and whose groups may create the grantee.
func (g keyGrant) declare(x *Export, state grantState) {
	unwanted := state.id == "" && (state.skipped || state.unknown)
	if g.Placeholder || unwanted {
		return
	}
	x.Resource("aws_kms_grant", path.Base(g.key), ImportID(state.id != "", g.key+":"+state.id)).
		Set("name", tf.String(g.IAMName("disks"))).Set("key_id", tf.String(g.key)).Set("grantee_principal", tf.String(g.ScalingRoleARN())).
		Set("retiring_principal", tf.String(g.accountARN())).Set("operations", tf.Strings(scalingOperations))
}

// declareEarlierGrants keeps those of the keys that a roll could go back to.
func (s *Stack) declareEarlierGrants(x *Export) {
	var keys []string
	for _, group := range x.Groups {
		for _, template := range append([]provider.GroupConfig{group.GroupConfig}, group.OtherTemplates...) {
			instance := awsconfig.InstanceOf(template.Template.Instance)
			keys = append(keys, instance.Disk.KMSKey)
			keys = append(keys, cloudkit.Map(instance.Volumes, func(v awsconfig.Volume) string { return v.KMSKey })...)
		}
	}
	for _, key := range cloudkit.Without(cloudkit.SortedSet(keys), append(cloudkit.SortedKeys(s.File.DiskKeys()), "")) {
		g := keyGrant{Stack: s, key: key}
		// One that cannot be read was not drover's to create.
		if id, _ := g.lookUp(x.Ctx); id != "" {
			g.declare(x, grantState{id: id})
		}
	}
}
