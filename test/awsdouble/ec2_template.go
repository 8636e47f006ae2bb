package awsdouble

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"
)

type launchTemplate struct {
	entity
	versions  []*templateVersion // the first is number 1
	preferred int                // the default version
}

type templateVersion struct {
	number               int
	description, creator string
	created              time.Time
	data                 *params // as it was sent
}

const (
	maxUserData         = 16 << 10
	templateNameMissing = "InvalidLaunchTemplateName.NotFoundException"
)

var (
	templateName = regexp.MustCompile(`^[a-zA-Z0-9().\-/_]{3,128}$`)
	imageID      = regexp.MustCompile(`^ami-([0-9a-f]{8}|[0-9a-f]{17})$`)
)

// template finds a launch template by exactly one of its id and its name.
func (c *Cloud) template(id, name string) *launchTemplate {
	switch {
	case id == "" && name == "":
		missingValue.refuse("The request must name a launch template")
	case id != "" && name != "":
		refuse("InvalidParameterCombination", "Name a launch template by its id or by its name, not by both")
	case id != "":
		return c.templates.get(id)
	}
	t := first(c.templates.rows, func(t *launchTemplate) bool { return t.name == name && c.isVisible(t.createdAt) })
	if t == nil {
		refuse(templateNameMissing, "The specified launch template, with template name %s, does not exist.", name)
	}
	return t
}

func (r *request) namedTemplate() *launchTemplate {
	return r.template(r.in.str("LaunchTemplateId"), r.in.str("LaunchTemplateName"))
}

// version takes a number, $Latest or $Default.
func (t *launchTemplate) version(name string) *templateVersion {
	number, _ := strconv.Atoi(name)
	number = cmp.Or(number, map[string]int{"$Latest": len(t.versions), "$Default": t.preferred}[name])
	if number < 1 || number > len(t.versions) {
		refuse("InvalidLaunchTemplateId.VersionNotFound", "The launch template %s has no version %s", t.id, name)
	}
	return t.versions[number-1]
}

// checkTemplateData checks only the form. Whether what it names exists is checked when the template is used.
func checkTemplateData(data *params) {
	if len(data.names()) == 0 {
		missingValue.refuse("The request must contain the parameter LaunchTemplateData")
	}
	data.only(`ImageId InstanceType KeyName IamInstanceProfile SecurityGroupId NetworkInterface UserData BlockDeviceMapping
		TagSpecification MetadataOptions PrivateDnsNameOptions InstanceMarketOptions Monitoring EbsOptimized
		CapacityReservationSpecification CreditSpecification CpuOptions MaintenanceOptions InstanceInitiatedShutdownBehavior`)
	if id := data.str("ImageId"); data.has("ImageId") && !imageID.MatchString(id) && !strings.HasPrefix(id, parameterPrefix) {
		refuse("InvalidAMIID.Malformed", "The image ID '%s' is not valid", data.str("ImageId"))
	}
	checkReservationData(data.at("CapacityReservationSpecification"))
	userDataOf(data)
	templateTags(data)
	metadataOptionsOf(data)
	data.choice("PrivateDnsNameOptions.HostnameType", "ip-name", "ip-name", "resource-name")
	for n, port := range data.list("NetworkInterface") {
		port.only("DeviceIndex NetworkCardIndex AssociatePublicIpAddress SecurityGroupId DeleteOnTermination Description SubnetId") // a group overrides the subnet
		if n > 0 || !port.flag("DeleteOnTermination", true) {
			unmodelled("a second network interface, or one that outlives its instance")
		}
	}
}

func userDataOf(data *params) []byte {
	decoded, err := base64.StdEncoding.DecodeString(data.str("UserData"))
	switch {
	case err != nil:
		refuse("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.")
	case len(decoded) > maxUserData:
		refuse("InvalidUserData.Malformed", "User data is limited to %d bytes.", maxUserData)
	}
	return decoded
}

func templateTags(data *params) map[string]tags {
	return specifiedTags(data, instanceKind.name, volumeKind.name, interfaceKind.name, "spot-instances-request")
}

func (r *request) newVersion(number int, data *params) *templateVersion {
	description := r.in.str("VersionDescription")
	if len(description) > 255 {
		invalidValue.refuse("VersionDescription has more than 255 characters")
	}
	return &templateVersion{number, description, r.caller.arn, r.now, data}
}

func (c *Cloud) templateView(t *launchTemplate) doc {
	return doc{
		"launchTemplateId": t.id, "launchTemplateName": t.name, "createTime": t.createdAt, "createdBy": t.versions[0].creator,
		"defaultVersionNumber": t.preferred, "latestVersionNumber": len(t.versions), "tagSet": c.tagSet(&t.entity),
	}
}

func (t *launchTemplate) versionView(v *templateVersion) doc {
	return doc{
		"launchTemplateId": t.id, "launchTemplateName": t.name, "versionNumber": v.number, "defaultVersion": v.number == t.preferred,
		"versionDescription": opt(v.description), "createTime": v.created, "createdBy": v.creator,
		"launchTemplateData": asOutput(v.data.echo(), "LaunchTemplateData"),
	}
}

// asOutput gives template data the names that it has in answers.
func asOutput(value any, parent string) any {
	switch value := value.(type) {
	case []any:
		return mapSlice(value, func(item any) any { return asOutput(item, parent) })
	case doc:
		out := doc{}
		for name, field := range value {
			output := strings.ToLower(name[:1]) + name[1:]
			if _, isList := field.([]any); isList {
				output += "Set"
			}
			if parent == "NetworkInterface" && name == "SecurityGroupId" {
				out["groupSet"] = named{"groupId", field}
			} else {
				out[output] = asOutput(field, name)
			}
		}
		return out
	}
	return value
}

func createTemplate(r *request) doc {
	name, data := r.in.need("LaunchTemplateName"), r.in.at("LaunchTemplateData")
	if !templateName.MatchString(name) {
		refuse("InvalidLaunchTemplateName.MalformedException", "A launch template's name must match %s", templateName)
	}
	checkTemplateData(data)
	if r.templates.has(func(t *launchTemplate) bool { return t.name == name }) {
		refuse("InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use.")
	}
	t := &launchTemplate{entity{name: name}, []*templateVersion{r.newVersion(1, data)}, 1}
	return doc{"launchTemplate": r.templateView(r.templates.add(t, r.newTags(), ""))}
}

func describeTemplates(r *request) doc {
	l := listing{"LaunchTemplateId", "launchTemplates", 1, 200, filters{"launch-template-name": "launchTemplateName"}}
	if names := r.in.strs("LaunchTemplateName"); len(names) > 0 {
		return list(r, l, mapSlice(names, func(name string) *launchTemplate { return r.template("", name) }), idOf, r.templateView)
	}
	return describe(r, &r.templates, l, r.templateView)
}

func modifyTemplate(r *request) doc {
	t := r.namedTemplate()
	t.preferred = t.version(r.in.text("SetDefaultVersion", "$Default")).number
	return doc{"launchTemplate": r.templateView(t)}
}

// deleteTemplate does not care whether a group uses the template.
func deleteTemplate(r *request) doc {
	t := r.namedTemplate()
	r.templates.remove(t)
	return doc{"launchTemplate": r.templateView(t)}
}

func createTemplateVersion(r *request) doc {
	t, data := r.namedTemplate(), r.in.at("LaunchTemplateData")
	checkTemplateData(data)
	if r.in.has("SourceVersion") {
		merged := maps.Clone(t.version(r.in.str("SourceVersion")).data.fields)
		maps.Copy(merged, data.fields)
		data = &params{fields: merged}
	}
	v := r.newVersion(len(t.versions)+1, data)
	t.versions = append(t.versions, v)
	return doc{"launchTemplateVersion": t.versionView(v)}
}

func describeTemplateVersions(r *request) doc {
	t := r.namedTemplate()
	versions := t.versions
	if names := r.in.strs("LaunchTemplateVersion"); len(names) > 0 {
		versions = union(nil, mapSlice(names, t.version)...)
	}
	least, most := r.in.number("MinVersion", 1, 1, 1<<30), r.in.number("MaxVersion", 1<<30, 1, 1<<30)
	versions = filterSlice(versions, func(v *templateVersion) bool { return v.number >= least && v.number <= most })
	l := listing{set: "launchTemplateVersionSet", least: 1, most: 200, filters: filters{
		"is-default-version": "defaultVersion", "image-id": "launchTemplateData.imageId", "instance-type": "launchTemplateData.instanceType",
	}}
	return list(r, l, versions, func(v *templateVersion) string { return newestFirst(v.number) }, t.versionView)
}

// newestFirst is a paging key for what is numbered in order.
func newestFirst(number int) string { return fmt.Sprintf("%010d", 1<<30-number) }
