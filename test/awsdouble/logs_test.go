package awsdouble

import "github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"

func logGroups(w *fixture) {
	logs := cloudwatchlogs.NewFromConfig(w.config)
	const named = `"LogGroupName":"/aws/eks/shop/cluster"`
	refused(w, "ResourceNotFoundException", logs.PutRetentionPolicy, named+`,"RetentionInDays":90`)
	call(w, logs.CreateLogGroup, named+`,"Tags":{"a.b":"c"}`)
	refused(w, "ResourceAlreadyExistsException", logs.CreateLogGroup, named)
	same(w, call(w, logs.ListTagsForResource, `"ResourceArn":%q`, logGroupARN("/aws/eks/shop/cluster")).Tags, map[string]string{"a.b": "c"})
	refused(w, "InvalidParameterException", logs.PutRetentionPolicy, named+`,"RetentionInDays":91`)
	call(w, logs.PutRetentionPolicy, named+`,"RetentionInDays":90`)
	days, _ := w.LogRetention("/aws/eks/shop/cluster")
	same(w, days, 90)
}
