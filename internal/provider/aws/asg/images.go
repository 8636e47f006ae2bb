package asg

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// The publishers' accounts, outside China and GovCloud.
const (
	debianOwner    = "136693071363"
	canonicalOwner = "099720109477"
)

// seriesByOwner matches the names of a publisher's images, and captures what comes before the date.
var seriesByOwner = map[string]*regexp.Regexp{
	debianOwner:    regexp.MustCompile(`^(debian-\d+-(?:amd64|arm64)-)\d{8}-\d+$`),
	canonicalOwner: regexp.MustCompile(`^(ubuntu[-a-z]*/images/[-\w]+/ubuntu-[a-z]+-\d\d\.\d\d-(?:amd64|arm64)-[-a-z]+-)\d{8}(?:\.\d+)?$`),
}

// datedPattern matches a series, and none whose name only starts like it.
func datedPattern(series string) string { return series + "20*" }

// ImageLine implements provider.Catalog. The default line is named for its architecture alone.
func (c *Catalog) ImageLine(arch, image string) string {
	line, err := awsconfig.ParseImageLine(image)
	switch {
	case err != nil:
		return ""
	case line.Distribution == awsconfig.DefaultImage:
		return arch
	}
	return arch + " " + line.String()
}

// LineOf implements provider.Catalog. It knows Debian's and Canonical's images.
func (c *Catalog) LineOf(ctx context.Context, arch, id string) (string, error) {
	image, _, err := c.findImage(ctx, id)
	if err != nil {
		return "", err
	}
	owner := cloudkit.Deref(image.OwnerId)
	if series := seriesByOwner[owner]; series != nil {
		if match := series.FindStringSubmatch(cloudkit.Deref(image.Name)); match != nil {
			return c.ImageLine(arch, owner+"/"+datedPattern(match[1])), nil
		}
	}
	return "", nil
}

// NewestImage implements provider.Catalog.
func (c *Catalog) NewestImage(ctx context.Context, name, pinned string) (string, error) {
	arch, written, _ := strings.Cut(name, " ")
	line, err := awsconfig.ParseImageLine(cmp.Or(written, awsconfig.DefaultImage))
	if err != nil {
		return "", err
	}
	if parameter := line.ParameterFor(arch); parameter != "" {
		return c.imageInParameter(ctx, parameter+line.Selector, arch)
	}
	if line.Distribution != "" {
		line = awsconfig.ImageLine{Owner: debianOwner, Pattern: datedPattern(line.Distribution + "-" + arch + "-")}
	}
	return c.newestMatch(ctx, line, arch, pinned)
}

// Parameter returns the value of an SSM parameter. One that does not exist is a *provider.FieldError.
func (c *Catalog) Parameter(ctx context.Context, name string) (string, error) {
	out, err := c.scope.SSM.GetParameter(ctx, &ssm.GetParameterInput{Name: &name})
	switch {
	case awsapi.IsNotFound(err), awsapi.HasCode(err, "ParameterVersionNotFound"):
		return "", provider.FieldErrorf("image", "there is no SSM parameter %s in %s: name another image", name, c.scope.Region)
	case awsapi.HasCode(err, "AccessDeniedException"):
		return "", fmt.Errorf("reading the SSM parameter %s needs the permission ssm:GetParameter, which `drover iam-policy` prints for this file: %w", name, err)
	case err != nil:
		return "", fmt.Errorf("reading the SSM parameter %s: %w", name, err)
	}
	return cloudkit.Deref(cloudkit.Deref(out.Parameter).Value), nil
}

func (c *Catalog) imageInParameter(ctx context.Context, name, arch string) (string, error) {
	value, err := c.Parameter(ctx, name)
	if err != nil {
		return "", err
	}
	id := strings.TrimSpace(value)
	if !awsconfig.IsAMI(id) {
		// The value is left out, since it could be a secret.
		return "", provider.FieldErrorf("image", "the SSM parameter %s does not hold an image's id as plain text", name)
	}
	image, found, err := c.findImage(ctx, id)
	switch {
	case err != nil:
		return "", err
	case !found:
		return "", provider.FieldErrorf("image", "the SSM parameter %s names %s, and this account has no such image in %s", name, id, c.scope.Region)
	case image.State != ec2types.ImageStateAvailable:
		return "", provider.FieldErrorf("image", "the SSM parameter %s names %s, which is %s", name, id, image.State)
	case imageArch(image) != arch:
		return "", provider.FieldErrorf("image", "the SSM parameter %s names %s, which is for %s, and the machine type is %s",
			name, id, cmp.Or(imageArch(image), string(image.Architecture)), arch)
	}
	return id, nil
}

// newestMatch keeps the pinned image unless a newer one matches, or it can no longer be launched.
func (c *Catalog) newestMatch(ctx context.Context, line awsconfig.ImageLine, arch, pinned string) (string, error) {
	filters := []ec2types.Filter{awsapi.Filter("name", line.Pattern), awsapi.Filter("state", "available")}
	in := &ec2.DescribeImagesInput{Owners: []string{line.Owner}, Filters: filters}
	images, err := awsapi.AllPages(ctx, ec2.NewDescribeImagesPaginator(c.scope.EC2, in),
		func(page *ec2.DescribeImagesOutput) []ec2types.Image { return page.Images })
	if err != nil {
		return "", fmt.Errorf("looking for the images %s: %w", line, err)
	}
	images = cloudkit.Filter(images, func(image ec2types.Image) bool {
		isEligible := c.isOwnedBy(image, line.Owner) && imageArch(image) == arch && !isDeprecated(image)
		return isEligible && image.RootDeviceType != ec2types.DeviceTypeInstanceStore
	})
	isPinned := func(image ec2types.Image) bool { return cloudkit.Deref(image.ImageId) == pinned }
	if pinned != "" && !slices.ContainsFunc(images, isPinned) {
		image, _, err := c.findImage(ctx, pinned)
		if err != nil {
			return "", err
		}
		if image.State == ec2types.ImageStateAvailable {
			images = append(images, image)
		}
	}
	if len(images) == 0 {
		return "", provider.FieldErrorf("image", "no image for %s in %s matches %s, apart from deprecated and unavailable ones: name another image",
			arch, c.scope.Region, line)
	}
	return cloudkit.Deref(slices.MaxFunc(images, compareAge).ImageId), nil
}

// isOwnedBy does not rely on the server's filter, since anyone can publish an image of any name.
func (c *Catalog) isOwnedBy(image ec2types.Image, owner string) bool {
	switch owner {
	case "self":
		return cloudkit.Deref(image.OwnerId) == c.scope.Account
	case "amazon":
		return cloudkit.Deref(image.ImageOwnerAlias) == owner
	}
	return cloudkit.Deref(image.OwnerId) == owner
}

func imageArch(image ec2types.Image) string { return architectures[string(image.Architecture)] }

// isDeprecated is needed because EC2 lists a deprecated image to its owner.
func isDeprecated(image ec2types.Image) bool {
	at := parseTime(image.DeprecationTime)
	return !at.IsZero() && !at.After(time.Now())
}

// parseTime is zero for a time that is absent.
func parseTime(text *string) time.Time {
	at, _ := time.Parse(time.RFC3339, cloudkit.Deref(text))
	return at
}

// compareAge sorts the newest image last.
func compareAge(a, b ec2types.Image) int {
	return cmp.Or(parseTime(a.CreationDate).Compare(parseTime(b.CreationDate)),
		cmp.Compare(cloudkit.Deref(a.Name), cloudkit.Deref(b.Name)), cmp.Compare(cloudkit.Deref(a.ImageId), cloudkit.Deref(b.ImageId)))
}

// noImageError is a *provider.FieldError that also matches provider.ErrNoImage.
type noImageError struct{ error }

func (e noImageError) Unwrap() []error { return []error{e.error, provider.ErrNoImage} }

// LaunchableImages returns those of some AMIs that exist and are available, by id. It passes over what is not an AMI's id.
func LaunchableImages(ctx context.Context, clients *awsapi.Clients, ids []string) (map[string]ec2types.Image, error) {
	images := map[string]ec2types.Image{}
	for batch := range slices.Chunk(cloudkit.SortedSet(cloudkit.Filter(ids, awsconfig.IsAMI)), 100) {
		// A list of ids would fail the whole call for one that is gone.
		in := &ec2.DescribeImagesInput{
			Filters: []ec2types.Filter{awsapi.Filter("image-id", batch...), awsapi.Filter("state", "available")}, IncludeDeprecated: new(true),
		}
		found, err := awsapi.AllPages(ctx, ec2.NewDescribeImagesPaginator(clients.EC2, in),
			func(page *ec2.DescribeImagesOutput) []ec2types.Image { return page.Images })
		if err != nil {
			return nil, err
		}
		for _, image := range found {
			images[cloudkit.Deref(image.ImageId)] = image
		}
	}
	return images, nil
}

// Image describes an AMI. One that does not exist is a *provider.FieldError.
func (c *Catalog) Image(ctx context.Context, id string) (ec2types.Image, error) {
	image, found, err := c.findImage(ctx, id)
	if err == nil && !found {
		return image, noImageError{provider.FieldErrorf("image", "this account has no image %s in %s", id, c.scope.Region)}
	}
	return image, err
}

func (c *Catalog) findImage(ctx context.Context, id string) (_ ec2types.Image, found bool, _ error) {
	out, err := c.scope.EC2.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{id}})
	if awsapi.IgnoreCodes(awsapi.IgnoreNotFound(err), "InvalidAMIID.Malformed", "InvalidAMIID.Unavailable") != nil {
		return ec2types.Image{}, false, fmt.Errorf("looking up image %s: %w", id, err)
	}
	if len(cloudkit.Deref(out).Images) == 0 {
		return ec2types.Image{}, false, nil
	}
	return out.Images[0], true, nil
}
