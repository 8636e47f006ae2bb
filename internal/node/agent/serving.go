package agent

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

// answer approves or denies a kubelet's request for a serving certificate. Requests from
// anything that is not one of the cluster's machines are left to the operator.
func (k *keeper) answer(ctx context.Context, request *certificatesv1.CertificateSigningRequest, machines map[string]nodegroup.Machine) error {
	name, isNode := strings.CutPrefix(request.Spec.Username, "system:node:")
	machine, ours := machines[name]
	if !isNode || !ours {
		return nil
	}
	verdict := certificatesv1.CertificateSigningRequestCondition{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
		Reason: "DroverChecked", Message: "The names and addresses are those of the machine.",
	}
	if err := checkServingRequest(request.Spec.Request, machine); err != nil {
		log.Printf("denying %s: %q", request.Name, err)
		verdict.Type, verdict.Message = certificatesv1.CertificateDenied, err.Error()
	}
	request = request.DeepCopy()
	request.Status.Conditions = append(request.Status.Conditions, verdict)
	_, err := k.client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, request.Name, request, metav1.UpdateOptions{})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // another keeper has answered
	}
	return err
}

// checkServingRequest trusts only the target, since a node can report any address it likes.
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
	if csr.Subject.CommonName != node.Name || !slices.Equal(csr.Subject.Organization, node.Groups) || len(csr.URIs)+len(csr.EmailAddresses) > 0 {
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
