package awsdouble

// DefineAWSPolicy gives one of AWS's managed policies its content. Until then it can be attached, and allows
// nothing. It panics if the document is malformed.
func (c *Cloud) DefineAWSPolicy(name, document string) {
	p, err := parsePolicy(document, identityPolicy)
	if err != nil {
		panic(err)
	}
	c.read(func() { c.managedPolicies["arn:aws:iam::aws:policy/"+name] = p })
}
