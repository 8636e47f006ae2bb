package ocidouble

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	authentication "k8s.io/api/authentication/v1"
)

const tokenLife = 4 * time.Minute

// TokenWebhook answers a kube-apiserver's TokenReviews. The user is a member of system:masters.
func (c *Cloud) TokenWebhook() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, httpRequest *http.Request) {
		var review authentication.TokenReview
		if err := json.NewDecoder(httpRequest.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer := authentication.TokenReview{TypeMeta: review.TypeMeta}
		if refused := attempt(func() { c.verifyToken(review.Spec.Token) }); refused != nil {
			answer.Status.Error = refused.Message
		} else {
			answer.Status.Authenticated = true
			answer.Status.User = authentication.UserInfo{Username: userID, Groups: []string{"system:masters"}}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // a client that has left needs no answer
	})
}

// verifyToken checks a token, which is a signed GET whose two headers have moved into its query.
func (c *Cloud) verifyToken(token string) {
	decoded, errDecoding := base64.URLEncoding.DecodeString(token)
	target, errParsing := url.Parse(string(decoded))
	if errDecoding != nil || errParsing != nil {
		unauthenticated("The token is not a URL in padded base64url")
	}
	// A client that was given the double's address signs for that in place of OKE's.
	_, notAddress := netip.ParseAddr(target.Hostname())
	isOKE := notAddress == nil || target.Scheme == "https" && target.Host == "containerengine."+Region+".oraclecloud.com"
	id, found := strings.CutPrefix(target.Path, "/cluster_request/")
	if !isOKE || !found {
		unauthenticated("The token's URL is not a cluster request to OKE in %s", Region)
	}
	query := target.Query()
	target.RawQuery = ""
	header := http.Header{"Authorization": query["authorization"], "Date": query["date"]}
	verify(&http.Request{Method: http.MethodGet, URL: target, Host: target.Host, Header: header}, tokenLife)
	c.read(func() { c.live(clusters, id) })
}
