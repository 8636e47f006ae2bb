package awsdouble

func stsService() *service {
	return &service{
		name: "sts", version: "2011-06-15", wireProtocol: queryProtocol(),
		authorize: func(*request) {}, // no policy can deny GetCallerIdentity, and AssumeRole has its own rules
		operations: map[string]operation{
			"GetCallerIdentity": {getCallerIdentity, ""},
			"AssumeRole":        {assumeRole, "RoleArn RoleSessionName ExternalId DurationSeconds"},
		},
	}
}

func getCallerIdentity(r *request) doc {
	return doc{"Account": Account, "Arn": r.caller.arn, "UserId": r.caller.userID}
}
