package awsdouble

import (
	"encoding/base64"
	"time"
)

func ecrService() *service {
	return &service{
		name: "ecr", wireProtocol: jsonProtocol(),
		operations: map[string]operation{"GetAuthorizationToken": {getAuthorizationToken, "registryIds"}},
	}
}

func getAuthorizationToken(r *request) doc {
	registries := r.in.strs("registryIds")
	if len(registries) == 0 {
		registries = []string{Account}
	}
	return doc{"authorizationData": mapSlice(registries, func(account string) doc {
		return doc{
			"authorizationToken": base64.StdEncoding.EncodeToString([]byte("AWS:" + r.newID("ecr"))),
			"expiresAt":          r.now.Add(12 * time.Hour).Unix(),
			"proxyEndpoint":      "https://" + account + ".dkr.ecr." + Region + ".amazonaws.com",
		}
	})}
}
