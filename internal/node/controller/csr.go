package controller

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
)

type signingRequest = certificatesv1.CertificateSigningRequest

// onCSR keeps the pending requests for kubelets' serving certificates.
func (c *controller) onCSR(request *signingRequest, deleted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if deleted || request.Spec.SignerName != certificatesv1.KubeletServingSignerName || len(request.Status.Conditions) > 0 {
		delete(c.requests, request.Name)
		return
	}
	c.requests[request.Name] = request
	c.syncRequested.Notify()
}

// approveOrDeny leaves a request to the operator if it is not from one of the cluster's machines.
func (c *controller) approveOrDeny(ctx context.Context, request *signingRequest, machines map[string]nodegroup.Machine) error {
	name, isNode := strings.CutPrefix(request.Spec.Username, "system:node:")
	machine, listed := machines[name]
	if !isNode || !listed {
		return nil
	}
	condition := certificatesv1.CertificateSigningRequestCondition{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
		Reason: "DroverChecked", Message: "The names and addresses are those of the machine.",
	}
	if err := checkServingRequest(request.Spec.Request, machine); err != nil {
		log.Printf("denying %s: %q", request.Name, err)
		condition.Type = certificatesv1.CertificateDenied
		condition.Message = err.Error()
	}
	request = request.DeepCopy()
	request.Status.Conditions = append(request.Status.Conditions, condition)
	_, err := c.Client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, request.Name, request, metav1.UpdateOptions{})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // another agent has answered
	}
	return err
}

// checkServingRequest trusts only the provider, since a node can report any address.
func checkServingRequest(requestPEM []byte, machine nodegroup.Machine) error {
	block, _ := pem.Decode(requestPEM)
	if block == nil {
		return errors.New("the request is not PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return err
	}
	node := pki.Node(machine.Node)
	isNode := csr.Subject.CommonName == node.Name && slices.Equal(csr.Subject.Organization, node.Groups)
	if !isNode || len(csr.URIs)+len(csr.EmailAddresses) > 0 {
		return fmt.Errorf("the subject is not just %s", node.Name)
	}
	for _, name := range csr.DNSNames {
		if name != machine.Node {
			return fmt.Errorf("%s is not the machine's name", name)
		}
	}
	for _, ip := range csr.IPAddresses {
		if address, _ := netip.AddrFromSlice(ip); address.Unmap() != machine.Address {
			return fmt.Errorf("%s is not the machine's address", ip)
		}
	}
	return nil
}
