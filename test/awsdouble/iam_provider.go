package awsdouble

import (
	"regexp"
	"strings"
)

// A provider is an OpenID Connect issuer. Its name is its URL without the scheme.
type provider struct {
	iamEntity
	clients, thumbprints []string
}

const providerParameter = "OpenIDConnectProviderArn"

var issuerURL = regexp.MustCompile(`^https://[^\s?#]{1,247}$`)

func providerARN(url string) string {
	return iamARN("oidc-provider/" + strings.TrimPrefix(url, "https://"))
}

func (r *request) namedProvider() *provider { return r.providers[r.namedIAMEntity().arn] }

func createProvider(r *request) doc {
	url := r.in.matching("Url", issuerURL)
	p := &provider{
		iamEntity:   r.newIAMEntity("oidc-provider", "OIDC", strings.TrimPrefix(url, "https://")),
		clients:     r.in.atMost("ClientIDList", 100),
		thumbprints: r.in.atMost("ThumbprintList", 5),
	}
	for _, thumbprint := range p.thumbprints {
		if len(thumbprint) != 40 {
			invalidValue.refuse("A thumbprint has 40 characters")
		}
	}
	if len(p.thumbprints) == 0 { // IAM fetches one for itself
		p.thumbprints = []string{digest([]byte(url))[:40]}
	}
	if r.providers[p.arn] != nil {
		entityExists.refuse("Provider with url %s already exists.", url)
	}
	r.providers[p.arn] = p
	return doc{providerParameter: p.arn, "Tags": p.tags.view()}
}

func getProvider(r *request) doc {
	p := r.namedProvider()
	return doc{"Url": p.name, "ClientIDList": p.clients, "ThumbprintList": p.thumbprints, "CreateDate": p.created, "Tags": p.tags.view()}
}

func deleteProvider(r *request) doc {
	delete(r.providers, r.namedProvider().arn)
	return nil
}

func listProviders(r *request) doc {
	return doc{"OpenIDConnectProviderList": mapSlice(sortedKeys(r.providers), func(arn string) doc { return doc{"Arn": arn} })}
}
