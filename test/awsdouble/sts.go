package awsdouble

func stsService() *service {
	return &service{
		name: "sts", version: "2011-06-15", wireProtocol: queryProtocol(),
		authorize:  func(*request) {}, // no policy can deny GetCallerIdentity
		operations: map[string]operation{"GetCallerIdentity": {getCallerIdentity, ""}},
	}
}

func getCallerIdentity(r *request) doc {
	return doc{"Account": Account, "Arn": r.caller.arn, "UserId": r.caller.userID}
}
