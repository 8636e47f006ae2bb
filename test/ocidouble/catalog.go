package ocidouble

import (
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
)

var versions = []string{"v1.32.1", "v1.33.1", "v1.33.10", "v1.34.1", "v1.34.2"} // oldest first

type shape struct {
	name, processor string
	platform        core.ShapePlatformConfigOptionsTypeEnum
	gpus, rdmaPorts int
	// notIn is the number of an availability domain that lacks it.
	notIn string
}

var shapes = []shape{
	{name: "VM.Standard.E4.Flex", processor: "2.55 GHz AMD EPYC™ 7J13 (Milan)", platform: "AMD_VM"},
	{name: "VM.Standard.E5.Flex", processor: "2.4 GHz AMD EPYC™ 9J14 (Genoa)", platform: "AMD_VM"},
	{name: "VM.Standard3.Flex", processor: "2.6 GHz Intel® Xeon® Platinum 8358 (Ice Lake)", platform: "INTEL_VM"},
	{name: "VM.Standard.A1.Flex", processor: "3.0 GHz Ampere® Altra™"},
	{name: "VM.Standard.A2.Flex", processor: "3.0 GHz Ampere® AmpereOne™", notIn: "3"},
	{name: "VM.GPU.A10.1", processor: "2.6 GHz Intel® Xeon® Platinum 8358 (Ice Lake)", gpus: 1},
	{name: "BM.Optimized3.36", processor: "3.0 GHz Intel® Xeon® Gold 6354 (Ice Lake)", platform: "INTEL_ICELAKE_BM", rdmaPorts: 1},
	{name: "BM.GPU4.8", processor: "2.9 GHz AMD EPYC™ 7542 (Rome)", platform: "AMD_ROME_BM_GPU", gpus: 8, rdmaPorts: 16},
}

func (s shape) flexible() bool { return strings.HasSuffix(s.name, ".Flex") }

func (s shape) offeredIn(zone string) bool { return s.notIn == "" || !strings.HasSuffix(zone, s.notIn) }

func shapeNamed(name string) shape {
	i := slices.IndexFunc(shapes, func(s shape) bool { return s.name == name })
	if i < 0 {
		invalid("The shape %q does not exist", name)
	}
	return shapes[i]
}

type image struct {
	id, name, release string
	kubernetes        string // empty unless it is one of OKE's
	arm, custom       bool
	created           *common.SDKTime
}

// PublishImages adds the images of a date, such as "2026.12.01", for every system, architecture and version.
func (c *Cloud) PublishImages(date string) {
	c.read(func() {
		build := 1190 + c.next("images")
		for _, release := range []string{"8.10", "9.6"} {
			for _, variant := range []string{"", "aarch64-", "Gen2-GPU-"} {
				for _, version := range append([]string{""}, versions...) {
					name := fmt.Sprintf("Oracle-Linux-%s-%s%s-0", release, variant, date)
					if version != "" {
						name += fmt.Sprintf("-OKE-%s-%d", version[1:], build)
					}
					c.images = append(c.images, image{c.newOCID("image", name), name, release[:1], version, variant == "aarch64-", false, c.timestamp()})
				}
			}
		}
		slices.SortFunc(c.images, func(a, b image) int { return strings.Compare(a.id, b.id) }) // shuffles
	})
}

// CustomImage adds an x86 image of the tenancy's own, which OKE does not list, and returns its OCID.
func (c *Cloud) CustomImage(name string) (id string) {
	c.read(func() {
		id = c.newOCID("image", name)
		c.images = append(c.images, image{id: id, name: name, release: "8", custom: true, created: c.timestamp()})
	})
	return id
}

func (c *Cloud) image(id string) image {
	i := slices.IndexFunc(c.images, func(i image) bool { return i.id == id })
	if i < 0 {
		notFound()
	}
	return c.images[i]
}

// checkHardware refuses a shape that cannot boot an image, or whose size is not given as it must be.
func (c *Cloud) checkHardware(shapeName string, size, source document) {
	s, i := shapeNamed(shapeName), c.image(source.text("imageId"))
	if i.arm != strings.Contains(s.processor, "Ampere") {
		invalid("The shape %s is not compatible with the image %s", s.name, i.name)
	}
	if s.flexible() && !size.has("ocpus") {
		invalid("The flexible shape %s needs a shape configuration with ocpus", s.name)
	}
	if source.has("bootVolumeSizeInGBs") && source.number("bootVolumeSizeInGBs") < 50 {
		invalid("A boot volume has at least 50 GB")
	}
}

func (c *Cloud) serveCatalog() {
	c.handle("ListShapes", "GET "+coreAPI+"/shapes", listShapes)
	c.handle("GetImage", "GET "+coreAPI+"/images/{id}", func(r *request) {
		i := r.image(r.httpRequest.PathValue("id"))
		r.reply(core.Image{
			Id: &i.id, DisplayName: &i.name, OperatingSystem: new("Oracle Linux"), OperatingSystemVersion: &i.release,
			LifecycleState: "AVAILABLE", CreateImageAllowed: new(true), TimeCreated: i.created,
		})
	})
	c.handle("GetClusterOptions", "GET "+engineAPI+"/clusterOptions/{id}", func(r *request) {
		r.checkOptionsID()
		r.reply(containerengine.ClusterOptions{
			KubernetesVersions: versions, ClusterPodNetworkOptions: []containerengine.ClusterPodNetworkOptionDetails{
				containerengine.FlannelOverlayClusterPodNetworkOptionDetails{}, containerengine.OciVcnIpNativeClusterPodNetworkOptionDetails{},
			},
		})
	})
	c.handle("GetNodePoolOptions", "GET "+engineAPI+"/nodePoolOptions/{id}", getNodePoolOptions)
}

func (r *request) checkOptionsID() {
	if r.httpRequest.PathValue("id") != "all" {
		r.parentOf(clusters)
	}
}

func listShapes(r *request) {
	checkCompartment(r.need("compartmentId"))
	var rows []core.Shape
	for _, s := range shapes {
		if wanted := r.query.Get("shape"); wanted != "" && wanted != s.name || !s.offeredIn(r.query.Get("availabilityDomain")) {
			continue
		}
		row := core.Shape{
			Shape: &s.name, ProcessorDescription: &s.processor, Gpus: &s.gpus, RdmaPorts: &s.rdmaPorts, IsFlexible: new(s.flexible()),
		}
		if s.flexible() {
			row.MaxVnicAttachments = new(2)
			row.MaxVnicAttachmentOptions = &core.ShapeMaxVnicAttachmentOptions{Min: new(2), Max: new(float32(24)), DefaultPerOcpu: new(float32(1))}
		}
		if s.platform != "" {
			row.PlatformConfigOptions = &core.ShapePlatformConfigOptions{Type: s.platform}
		}
		rows = append(rows, row)
	}
	replyPage(r, rows)
}

func getNodePoolOptions(r *request) {
	r.checkOptionsID()
	options := containerengine.NodePoolOptions{KubernetesVersions: versions}
	for _, s := range shapes {
		options.Shapes = append(options.Shapes, s.name)
	}
	allows := func(parameter, value string) bool { return !r.query.Has(parameter) || r.query.Get(parameter) == value }
	for _, i := range r.images {
		architecture := "X86_64"
		if i.arm {
			architecture = "AARCH64"
		}
		matches := allows("nodePoolOsType", "OL"+i.release) && allows("nodePoolOsArch", architecture) && allows("nodePoolK8sVersion", i.kubernetes)
		if matches && !i.custom {
			options.Sources = append(options.Sources, containerengine.NodeSourceViaImageOption{SourceName: &i.name, ImageId: &i.id})
		}
	}
	r.reply(options)
}
