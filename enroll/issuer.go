package enroll

// IssuerHost is the host name of the controller that the token names as its issuer.
func (t *Token) IssuerHost() string { return t.api.Hostname() }
