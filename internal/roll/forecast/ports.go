package forecast

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

const anyAddress = "0.0.0.0"

type hostPort struct {
	Port     int32
	Protocol corev1.Protocol
	Address  string
}

func hostPortsOf(spec *corev1.PodSpec) []hostPort {
	var ports []hostPort
	add := func(container *corev1.Container) {
		for _, port := range container.Ports {
			number := port.HostPort
			if spec.HostNetwork {
				// The API server fills this in for a pod, but not for a template.
				number = cmp.Or(number, port.ContainerPort)
			}
			if number > 0 {
				ports = append(ports, hostPort{number, cmp.Or(port.Protocol, corev1.ProtocolTCP), cmp.Or(port.HostIP, anyAddress)})
			}
		}
	}
	for i := range spec.InitContainers {
		policy := spec.InitContainers[i].RestartPolicy
		if policy != nil && *policy == corev1.ContainerRestartPolicyAlways {
			add(&spec.InitContainers[i])
		}
	}
	for i := range spec.Containers {
		add(&spec.Containers[i])
	}
	return ports
}

func (p hostPort) conflicts(other hostPort) bool {
	if p.Port != other.Port || p.Protocol != other.Protocol {
		return false
	}
	return p.Address == other.Address || p.Address == anyAddress || other.Address == anyAddress
}

func (p hostPort) takenBy(ports []hostPort) bool { return slices.ContainsFunc(ports, p.conflicts) }

func (p hostPort) String() string {
	if p.Protocol == corev1.ProtocolTCP {
		return fmt.Sprint("host port ", p.Port)
	}
	return fmt.Sprintf("host port %d/%s", p.Port, p.Protocol)
}
