package awsdouble

import "time"

func rolesAndGrants(w *fixture) {
	trust := allowing(`"Principal":{"AWS":"` + iamARN("root") + `"},"Action":"sts:AssumeRole","Condition":{"StringEquals":{"sts:ExternalId":"abc"}}`)
	role := *call(w, w.iam.CreateRole, `"RoleName":"deploy","AssumeRolePolicyDocument":%q`, trust).Role.Arn
	const session = `"RoleArn":%q,"RoleSessionName":"ci","ExternalId":%q`
	refused(w, "AccessDenied", w.sts.AssumeRole, session, role, "other")
	stranger := w.as(w.User("stranger", allowing(`"Action":"s3:*","Resource":"*"`)))
	refused(stranger, "AccessDenied", stranger.sts.AssumeRole, session, role, "abc")
	issued := call(w, w.sts.AssumeRole, session, role, "abc").Credentials
	assumed := w.as(Credentials{*issued.AccessKeyId, *issued.SecretAccessKey, *issued.SessionToken})
	same(w, *call(assumed, assumed.sts.GetCallerIdentity, ``).Arn, "arn:aws:sts::"+Account+":assumed-role/deploy/ci")
	time.Sleep(time.Hour + time.Second)
	refused(assumed, "ExpiredToken", assumed.sts.GetCallerIdentity, ``)

	key := *call(w, w.kms.CreateKey, ``).KeyMetadata.Arn
	const grant = `"KeyId":%q,"Name":"disks","GranteePrincipal":%q,"RetiringPrincipal":%q,"Operations":["Decrypt"]`
	linked := linkedRoleARN(scalingPrincipal, scalingRoleName)
	refused(w, "InvalidArnException", w.kms.CreateGrant, grant, key, linked, iamARN("root"))
	call(w, w.iam.CreateServiceLinkedRole, `"AWSServiceName":%q`, scalingPrincipal)
	refused(w, "InvalidInput", w.iam.CreateServiceLinkedRole, `"AWSServiceName":%q`, scalingPrincipal)
	id := *call(w, w.kms.CreateGrant, grant, key, linked, iamARN("root")).GrantId
	same(w, *call(w, w.kms.CreateGrant, grant, key, linked, iamARN("root")).GrantId, id)
	same(w, len(call(w, w.kms.ListGrants, `"KeyId":%q`, key).Grants), 1)
	refused(stranger, "AccessDeniedException", stranger.kms.RetireGrant, `"KeyId":%q,"GrantId":%q`, key, id)
	call(w, w.kms.RetireGrant, `"KeyId":%q,"GrantId":%q`, key, id)
	same(w, len(call(w, w.kms.ListGrants, `"KeyId":%q`, key).Grants), 0)
}

func flowLogsAndReservations(w *fixture) {
	s := w.testNetwork()
	const toS3 = `"ResourceType":"VPC","ResourceIds":[%q],"TrafficType":"ALL","LogDestinationType":"s3","LogDestination":"arn:aws:s3:::absent"`
	same(w, len(call(w, w.ec2.CreateFlowLogs, toS3, s.vpc).Unsuccessful), 1)
	const toGroup = `"ResourceType":"VPC","ResourceIds":[%q],"TrafficType":"ALL","LogGroupName":"vpc","DeliverLogsPermissionArn":%q`
	id := call(w, w.ec2.CreateFlowLogs, toGroup, s.vpc, iamARN("role/k/node")).FlowLogIds[0]
	refused(w, "FlowLogAlreadyExists", w.ec2.CreateFlowLogs, toGroup, s.vpc, iamARN("role/k/node"))
	same(w, *call(w, w.ec2.DescribeFlowLogs, ``).FlowLogs[0].DeliverLogsStatus, "FAILED")
	call(w, w.ec2.DeleteFlowLogs, `"FlowLogIds":[%q]`, id)

	reserved := w.Reserve(Reservation{Type: "m7i.large", Zone: zones[0], Count: 1})
	call(w, w.ec2.CreateLaunchTemplateVersion, `"LaunchTemplateName":"node","SourceVersion":"1",
		"LaunchTemplateData":{"CapacityReservationSpecification":{"CapacityReservationTarget":{"CapacityReservationId":%q}}}`, reserved)
	s.subnets = s.subnets[:1]
	call(w, w.asg.CreateAutoScalingGroup, "%s", s.pool(2))
	time.Sleep(time.Minute)
	same(w, len(w.Instances()), 1)
	same(w, *call(w, w.ec2.DescribeCapacityReservations, ``).CapacityReservations[0].AvailableInstanceCount, 0)
}
