# The endpoint takes the stack's name, so that must be at most 63 characters.
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: An Emberlet model on a SageMaker endpoint.

Metadata:
  cfn-lint:
    config:
      ignore_checks: [W1030, W1033] # it cannot see that conditions and rules keep 0 and empty values from being used

Parameters:
  Name:
    Type: String
    Description: The `service` dimension of the metrics. Stacks that share a name share their alarms' data.
    AllowedPattern: ^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$
    ConstraintDescription: must be up to 64 letters, digits, dots, underscores and hyphens
  ImageUri:
    Type: String
    Description: An image from `emberlet build`, in ECR in this Region, named by its digest.
    AllowedPattern: ^[0-9]{12}\.dkr\.ecr\.[a-z0-9-]+\.amazonaws\.com/[a-z0-9._/-]+@sha256:[0-9a-f]{64}$
    ConstraintDescription: must be ACCOUNT.dkr.ecr.REGION.amazonaws.com/REPOSITORY@sha256:DIGEST, not a tag
  Mode:
    Type: String
    Description: The kind of endpoint. To change it, make a new stack.
    Default: real-time
    AllowedValues: [real-time, serverless, asynchronous, multi-model]
  InstanceType:
    Type: String
    Description: >-
      Billed by the hour; not for serverless. ml.g and ml.p types need a GPU image, and cannot be multi-model.
      SageMaker refuses to change it on an endpoint that scales, so first set MaxInstances to MinInstances.
    Default: ml.m5.large
    AllowedPattern: ^ml\.[a-z0-9-]+\.[a-z0-9]+$
    ConstraintDescription: must be a SageMaker instance type, such as ml.m5.large
  MinInstances:
    Type: Number
    Description: The fewest instances. Only an asynchronous endpoint can go down to 0.
    Default: 1
    MinValue: 0
  MaxInstances:
    Type: Number
    Description: The most instances. Equal to MinInstances, it turns autoscaling off, as ml.t types need.
    Default: 2
    MinValue: 1
  TargetInvocationsPerMinute:
    Type: Number
    Description: The load on each instance that autoscaling aims for. An asynchronous endpoint follows its backlog.
    Default: 600
    MinValue: 1
  MemoryMb:
    Type: Number
    Description: Serverless only. Memory, which also buys CPU.
    Default: 2048
    AllowedValues: [1024, 2048, 3072, 4096, 5120, 6144]
  MaxConcurrency:
    Type: Number
    Description: Serverless only. The most requests at once.
    Default: 5
    MinValue: 1
    MaxValue: 200
  ModelDataUrl:
    Type: String
    Description: >-
      An archive from `emberlet pack --format sagemaker`, in S3. With none, the image's own model is served. For
      multi-model it is a prefix that ends in a slash and holds an archive already: SageMaker refuses an empty one.
    Default: ""
    AllowedPattern: ^(s3://[a-z0-9][a-z0-9.-]+/[^*?$]*)?$
    ConstraintDescription: must be empty or s3://BUCKET/KEY
  LogRetentionDays:
    Type: Number
    Description: How long logs are kept.
    Default: 30
    AllowedValues:
      [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
  AlarmTopicArn:
    Type: String
    Description: An SNS topic that hears of alarms. With none, they show only in CloudWatch.
    Default: ""
    AllowedPattern: ^(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?$
    ConstraintDescription: must be empty or the ARN of an SNS topic
  LatencyAlarmMs:
    Type: Number
    Description: >-
      The alarm rings when p99 latency is above this in three minutes out of five. On an asynchronous endpoint it is
      the longest time that a request took, its wait in the queue included.
    Default: 1000
    MinValue: 1
  Secrets:
    Type: String
    Description: >-
      NAME=ARN,NAME=ARN. The model gets each Secrets Manager or Parameter Store value as the variable NAME, and the role
      the right to read it.
    Default: ""
    MaxLength: 1024
    AllowedPattern: ^((?!EMBERLET_API_KEYS=)[A-Za-z]\w+=arn:[a-z-]+:(secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[\w/+=.@!-]+-[A-Za-z0-9]{6}|ssm:[a-z0-9-]+:[0-9]{12}:parameter/[\w/.-]+)(,(?!$)|$))*$
    ConstraintDescription: must be NAME=ARN,NAME=ARN with whole ARNs of secrets or parameters, and no EMBERLET_API_KEYS
  ReadPrefix:
    Type: String
    Description: s3://BUCKET/PREFIX/ under which the model may list and read.
    Default: ""
    AllowedPattern: ^(s3://[a-z0-9][a-z0-9.-]+/([A-Za-z0-9_.=-]+/){0,5})?$
    ConstraintDescription: must be empty or s3://BUCKET/PREFIX/, with the last slash and up to five folders
  WritePrefix:
    Type: String
    Description: s3://BUCKET/PREFIX/ under which the model may write.
    Default: ""
    AllowedPattern: ^(s3://[a-z0-9][a-z0-9.-]+/([A-Za-z0-9_.=-]+/)*)?$
    ConstraintDescription: must be empty or s3://BUCKET/PREFIX/, with the last slash
  PolicyArns:
    Type: String
    Description: Managed policies for the model's role, separated by commas.
    Default: ""
    AllowedPattern: ^(arn:[a-z-]+:iam::(aws|[0-9]{12}):policy/[\w/+=.@-]+(,(?!$)|$)){0,10}$
    ConstraintDescription: must be the ARNs of up to ten managed policies, separated by commas
  SubnetIds:
    Type: String
    Description: Puts the model in a VPC. It then reaches AWS only through a NAT gateway or VPC endpoints.
    Default: ""
    AllowedPattern: ^(subnet-[0-9a-f]+(,(?!$)|$))*$
    ConstraintDescription: must be ids that begin with subnet-, separated by commas
  SecurityGroupIds:
    Type: String
    Description: Its security groups in that VPC.
    Default: ""
    AllowedPattern: ^(sg-[0-9a-f]+(,(?!$)|$))*$
    ConstraintDescription: must be ids that begin with sg-, separated by commas
  CanaryPercent:
    Type: String
    Description: The share of traffic that an update gets first, while an alarm rolls it back. Needs 2 instances.
    Default: ""
    AllowedPattern: ^([1-9]|[1-4][0-9]|50)?$
    ConstraintDescription: must be empty, or from 1 to 50
  CanaryMinutes:
    Type: Number
    Description: How long that lasts.
    Default: 10
    AllowedValues: [5, 10, 15, 30, 60]

Rules:
  OnlyAsynchronousScalesToZero:
    RuleCondition: !Equals [!Ref MinInstances, "0"]
    Assertions:
      - Assert: !Contains [[asynchronous, serverless], !Ref Mode]
        AssertDescription: MinInstances can be 0 only for an asynchronous endpoint.
  MultiModelNeedsArchives:
    RuleCondition: !Equals [!Ref Mode, multi-model]
    Assertions:
      - Assert: !Not [!Equals [!Ref ModelDataUrl, ""]]
        AssertDescription: A multi-model endpoint needs ModelDataUrl, the S3 prefix of its archives.
  WholeNetwork:
    RuleCondition: !Or [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
        AssertDescription: Give both SubnetIds and SecurityGroupIds, or neither.
  ServerlessHasNoInstances:
    RuleCondition: !Equals [!Ref Mode, serverless]
    Assertions:
      - Assert: !Equals [!Ref SubnetIds, ""]
        AssertDescription: A serverless endpoint cannot be in a VPC.
      - Assert: !Equals [!Ref CanaryPercent, ""]
        AssertDescription: A serverless endpoint cannot have a canary, which is a share of the instances.
  CanaryNeedsTwoInstances:
    RuleCondition: !Not [!Equals [!Ref CanaryPercent, ""]]
    Assertions:
      - Assert: !Not [!Contains [["0", "1"], !Ref MinInstances]]
        AssertDescription: A canary is at most half of the instances, so it needs MinInstances to be 2 or more.

Mappings:
  # AWS says only that CPU is in proportion to memory. These take Lambda's rate, a core for each 1,769 MB.
  ServerlessMemory:
    "1024": {Cpus: "0.58"}
    "2048": {Cpus: "1.16"}
    "3072": {Cpus: "1.74"}
    "4096": {Cpus: "2.32"}
    "5120": {Cpus: "2.89"}
    "6144": {Cpus: "3.47"}
  Minutes:
    "5": {Seconds: 300}
    "10": {Seconds: 600}
    "15": {Seconds: 900}
    "30": {Seconds: 1800}
    "60": {Seconds: 3600}

Conditions:
  IsServerless: !Equals [!Ref Mode, serverless]
  IsAsynchronous: !Equals [!Ref Mode, asynchronous]
  IsMultiModel: !Equals [!Ref Mode, multi-model]
  HasModelData: !Not [!Equals [!Ref ModelDataUrl, ""]]
  # The type starts with ml.g or ml.p: nothing comes before that when it is split there.
  HasGpu: !And
    - !Not [!Condition IsServerless]
    - !Or
      - !Equals [!Select [0, !Split [ml.g, !Ref InstanceType]], ""]
      - !Equals [!Select [0, !Split [ml.p, !Ref InstanceType]], ""]
  Scales: !And [!Not [!Condition IsServerless], !Not [!Equals [!Ref MinInstances, !Ref MaxInstances]]]
  ScalesOnInvocations: !And [!Condition Scales, !Not [!Condition IsAsynchronous]]
  ScalesOnBacklog: !And [!Condition Scales, !Condition IsAsynchronous]
  ScalesToZero: !And [!Condition ScalesOnBacklog, !Equals [!Ref MinInstances, "0"]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasSecrets: !Not [!Equals [!Ref Secrets, ""]]
  HasReadPrefix: !Not [!Equals [!Ref ReadPrefix, ""]]
  HasWritePrefix: !Not [!Equals [!Ref WritePrefix, ""]]
  HasPolicies: !Not [!Equals [!Ref PolicyArns, ""]]
  HasCanary: !Not [!Equals [!Ref CanaryPercent, ""]]
  IsInVpc: !Not [!Equals [!Ref SubnetIds, ""]]

Resources:
  # Any change replaces the model and the configuration, so neither may have a fixed name.
  Model:
    Type: AWS::SageMaker::Model
    Properties:
      ExecutionRoleArn: !GetAtt Role.Arn
      VpcConfig: !If
        - IsInVpc
        - {Subnets: !Split [",", !Ref SubnetIds], SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]}
        - !Ref AWS::NoValue
      PrimaryContainer:
        # SageMaker ignores this name, but refuses to update an endpoint without a new configuration. A new name makes
        # one, so it holds all that Endpoint's own properties depend on.
        ContainerHostname: !Join
          - "-"
          - - !If [Scales, scaling, fixed]
            - !If [HasCanary, !Sub "canary-${CanaryPercent}-${CanaryMinutes}", at-once]
        Image: !Ref ImageUri
        Mode: !If [IsMultiModel, MultiModel, SingleModel]
        ModelDataUrl: !If [HasModelData, !Ref ModelDataUrl, !Ref "AWS::NoValue"]
        # Do not set EMBERLET_API_KEYS: SageMaker forwards no header that could carry a key.
        Environment:
          EMBERLET_METRICS_SERVICE: !Ref Name
          EMBERLET_SECRETS: !If [HasSecrets, !Ref Secrets, !Ref "AWS::NoValue"]
          EMBERLET_CPUS: !If [IsServerless, !FindInMap [ServerlessMemory, !Ref MemoryMb, Cpus], !Ref "AWS::NoValue"]
          # A GPU that is paid for and cannot be used is an error.
          EMBERLET_DEVICE: !If [HasGpu, cuda, !Ref "AWS::NoValue"]
          # An asynchronous request may take an hour and weigh 1 GB, and two come at once.
          EMBERLET_TIMEOUT_SECONDS: !If [IsAsynchronous, "3600", !Ref "AWS::NoValue"]
          EMBERLET_MAX_REQUEST_MB: !If [IsAsynchronous, "1024", !Ref "AWS::NoValue"]
          EMBERLET_MAX_QUEUE_MB: !If [IsAsynchronous, "2048", !Ref "AWS::NoValue"]

  EndpointConfig:
    Type: AWS::SageMaker::EndpointConfig
    Properties:
      ProductionVariants:
        - VariantName: AllTraffic
          ModelName: !GetAtt Model.ModelName
          InitialVariantWeight: 1
          InstanceType: !If [IsServerless, !Ref "AWS::NoValue", !Ref InstanceType]
          InitialInstanceCount: !If [IsServerless, !Ref "AWS::NoValue", !If [ScalesToZero, 1, !Ref MinInstances]]
          # The default machine image's driver is too old for CUDA 13.
          InferenceAmiVersion: !If [HasGpu, al2023-ami-sagemaker-inference-gpu-4-1, !Ref "AWS::NoValue"]
          ServerlessConfig: !If
            - IsServerless
            - {MemorySizeInMB: !Ref MemoryMb, MaxConcurrency: !Ref MaxConcurrency}
            - !Ref AWS::NoValue
      AsyncInferenceConfig: !If
        - IsAsynchronous
        - ClientConfig: {MaxConcurrentInvocationsPerInstance: 2}
          OutputConfig:
            S3OutputPath: !Sub s3://${Bucket}/outputs/
            S3FailurePath: !Sub s3://${Bucket}/failures/
        - !Ref AWS::NoValue

  # Callers need sagemaker:InvokeEndpoint, or sagemaker:InvokeEndpointAsync.
  Endpoint:
    Type: AWS::SageMaker::Endpoint
    Properties:
      EndpointName: !Ref AWS::StackName
      EndpointConfigName: !GetAtt EndpointConfig.EndpointConfigName
      RetainAllVariantProperties: !If [Scales, true, false] # an update keeps the instances that scaling added
      DeploymentConfig: !If
        - HasCanary
        - BlueGreenUpdatePolicy:
            TrafficRoutingConfiguration:
              Type: CANARY
              CanarySize: {Type: CAPACITY_PERCENT, Value: !Ref CanaryPercent}
              WaitIntervalInSeconds: !FindInMap [Minutes, !Ref CanaryMinutes, Seconds]
          AutoRollbackConfiguration:
            Alarms:
              - AlarmName: !Ref PredictionErrorAlarm
              - AlarmName: !Ref PlatformErrorAlarm
              - AlarmName: !Ref LatencyAlarm
        - !Ref AWS::NoValue

  # SageMaker would make this group itself, to be kept for ever. The role names it, so it comes first and goes last.
  LogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/sagemaker/Endpoints/${AWS::StackName}
      RetentionInDays: !Ref LogRetentionDays

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: sagemaker.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasPolicies, !Split [",", !Ref PolicyArns], !Ref "AWS::NoValue"]
      Policies:
        - PolicyName: Serve
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*" # the action has no resource
              - Effect: Allow
                Action: ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
                Resource: !Sub
                  - arn:${AWS::Partition}:ecr:${Region}:${Account}:repository/${Repository}
                  - Account: !Select [0, !Split [".", !Ref ImageUri]]
                    Region: !Select [3, !Split [".", !Ref ImageUri]]
                    Repository: !Select [0, !Split ["@", !Select [1, !Split [".amazonaws.com/", !Ref ImageUri]]]]
              - Effect: Allow
                Action: ["logs:CreateLogGroup", "logs:CreateLogStream", "logs:DescribeLogStreams", "logs:PutLogEvents"]
                Resource: !GetAtt LogGroup.Arn
              # SageMaker reports the instances' metrics as this role, and the `cloudwatch` sink Emberlet's.
              - Effect: Allow
                Action: cloudwatch:PutMetricData
                Resource: "*" # the action has no resource
                Condition:
                  StringLike: {"cloudwatch:namespace": [/aws/sagemaker/*, AWS/SageMaker, Emberlet]}
              - !If
                - HasModelData
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Path}
                    - Path: !Join ["", !Split ["s3://", !If [IsMultiModel, !Sub "${ModelDataUrl}*", !Ref ModelDataUrl]]]
                - !Ref AWS::NoValue
              - !If
                - IsMultiModel
                - Effect: Allow
                  Action: s3:ListBucket
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Models}
                    # The suffix keeps the index in range where there is no URL.
                    - Models: !Select [2, !Split ["/", !Sub "${ModelDataUrl}//none"]]
                - !Ref AWS::NoValue
              - !If
                - IsAsynchronous
                - Effect: Allow
                  Action: s3:ListBucket
                  Resource: !GetAtt Bucket.Arn
                - !Ref AWS::NoValue
              - !If
                - IsAsynchronous
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub ${Bucket.Arn}/inputs/*
                - !Ref AWS::NoValue
              - !If
                - IsAsynchronous
                - Effect: Allow
                  Action: ["s3:AbortMultipartUpload", "s3:PutObject"]
                  Resource: [!Sub "${Bucket.Arn}/outputs/*", !Sub "${Bucket.Arn}/failures/*"]
                - !Ref AWS::NoValue
              # However wide PolicyArns are. Releases' records hold variables, and templates that a rollback runs.
              - !If
                - HasPolicies
                - Effect: Deny
                  Action: s3:*
                  Resource: !Sub arn:${AWS::Partition}:s3:::emberlet-releases-${AWS::AccountId}-*
                - !Ref AWS::NoValue
              # A template cannot drop the names from NAME=ARN, so each becomes an ARN that matches nothing.
              - !If
                - HasSecrets
                - Effect: Allow
                  Action: ["secretsmanager:GetSecretValue", "ssm:GetParameter"]
                  Resource: !Split
                    - ","
                    - !Sub
                      - arn:*:ssm:::variable/${Pairs}
                      - Pairs: !Join
                          - ",arn:"
                          - !Split ["=arn:", !Join [",arn:*:ssm:::variable/", !Split [",", !Ref Secrets]]]
                - !Ref AWS::NoValue
              # Whichever key of yours encrypts them, and only to read them.
              - !If
                - HasSecrets
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: "*"
                  Condition:
                    StringLike: {"kms:ViaService": secretsmanager.*.amazonaws.com}
                    StringEquals:
                      kms:EncryptionContext:SecretARN: !Split [",", !Join [",arn:", !Split ["=arn:", !Ref Secrets]]]
                - !Ref AWS::NoValue
              - !If
                - HasSecrets
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: "*"
                  Condition:
                    StringLike: {"kms:ViaService": ssm.*.amazonaws.com}
                    StringEquals:
                      kms:EncryptionContext:PARAMETER_ARN: !Split [",", !Join [",arn:", !Split ["=arn:", !Ref Secrets]]]
                - !Ref AWS::NoValue
              - !If
                - HasReadPrefix
                - Effect: Allow
                  Action: ["s3:GetObject", "s3:GetObjectVersion"]
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Path}*
                    - Path: !Join ["", !Split ["s3://", !Ref ReadPrefix]]
                - !Ref AWS::NoValue
              # The prefix is what follows the bucket. The padding keeps each index in range, and is cut off at the bar.
              - !If
                - HasReadPrefix
                - Effect: Allow
                  Action: s3:ListBucket
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Source}
                    - Source: !Select [2, !Split ["/", !Sub "${ReadPrefix}//none"]]
                  Condition:
                    StringLike:
                      s3:prefix: !Select
                        - 0
                        - !Split
                          - "|"
                          - !Join
                            - /
                            - - !Select [3, !Split ["/", !Sub "${ReadPrefix}*|////////"]]
                              - !Select [4, !Split ["/", !Sub "${ReadPrefix}*|////////"]]
                              - !Select [5, !Split ["/", !Sub "${ReadPrefix}*|////////"]]
                              - !Select [6, !Split ["/", !Sub "${ReadPrefix}*|////////"]]
                              - !Select [7, !Split ["/", !Sub "${ReadPrefix}*|////////"]]
                              - !Select [8, !Split ["/", !Sub "${ReadPrefix}*|////////"]]
                - !Ref AWS::NoValue
              - !If
                - HasWritePrefix
                - Effect: Allow
                  Action: ["s3:AbortMultipartUpload", "s3:PutObject"]
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Path}*
                    - Path: !Join ["", !Split ["s3://", !Ref WritePrefix]]
                - !Ref AWS::NoValue
              - !If
                - IsInVpc
                - Effect: Allow
                  Action:
                    - ec2:CreateNetworkInterface
                    - ec2:CreateNetworkInterfacePermission
                    - ec2:DeleteNetworkInterface
                    - ec2:DeleteNetworkInterfacePermission
                    - ec2:DescribeDhcpOptions
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSecurityGroups
                    - ec2:DescribeSubnets
                    - ec2:DescribeVpcEndpoints
                    - ec2:DescribeVpcs
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - HasCanary
                - {Effect: Allow, Action: "cloudwatch:DescribeAlarms", Resource: "*"}
                - !Ref AWS::NoValue

  Bucket:
    Type: AWS::S3::Bucket
    Condition: IsAsynchronous
    DeletionPolicy: RetainExceptOnCreate # it holds your data
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: IsAsynchronous
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: {AWS: "*"}
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {"aws:SecureTransport": "false"}

  # ---- Autoscaling

  ScalableTarget:
    Type: AWS::ApplicationAutoScaling::ScalableTarget
    Condition: Scales
    Properties:
      ServiceNamespace: sagemaker
      ScalableDimension: sagemaker:variant:DesiredInstanceCount
      ResourceId: !Sub endpoint/${Endpoint.EndpointName}/variant/AllTraffic
      MinCapacity: !Ref MinInstances
      MaxCapacity: !Ref MaxInstances

  InvocationScaling:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Condition: ScalesOnInvocations
    Properties:
      PolicyName: Invocations
      PolicyType: TargetTrackingScaling
      ScalingTargetId: !Ref ScalableTarget
      TargetTrackingScalingPolicyConfiguration:
        TargetValue: !Ref TargetInvocationsPerMinute
        PredefinedMetricSpecification: {PredefinedMetricType: SageMakerVariantInvocationsPerInstance}

  BacklogScaling:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Condition: ScalesOnBacklog
    Properties:
      PolicyName: Backlog
      PolicyType: TargetTrackingScaling
      ScalingTargetId: !Ref ScalableTarget
      TargetTrackingScalingPolicyConfiguration:
        TargetValue: 5
        CustomizedMetricSpecification:
          Namespace: AWS/SageMaker
          MetricName: ApproximateBacklogSizePerInstance
          Dimensions:
            - {Name: EndpointName, Value: !GetAtt Endpoint.EndpointName}
          Statistic: Average

  # With no instance, the policy above would leave up to five requests waiting for ever.
  WakeScaling:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Condition: ScalesToZero
    Properties:
      PolicyName: Wake
      PolicyType: StepScaling
      ScalingTargetId: !Ref ScalableTarget
      StepScalingPolicyConfiguration:
        AdjustmentType: ChangeInCapacity
        Cooldown: 300
        MetricAggregationType: Maximum
        StepAdjustments:
          - {MetricIntervalLowerBound: 0, ScalingAdjustment: 1}

  WakeAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: ScalesToZero
    Properties:
      AlarmDescription: Requests are waiting with no instance, so one is being started.
      Namespace: AWS/SageMaker
      MetricName: HasBacklogWithoutCapacity
      Dimensions:
        - {Name: EndpointName, Value: !GetAtt Endpoint.EndpointName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref WakeScaling]

  # ---- Monitoring
  # AWS does not say whether it extracts Emberlet's metrics from SageMaker's logs, so errors and latency are both
  # watched through SageMaker's own. An asynchronous endpoint has metrics of its own, no Invocations, and no percentiles.
  # The endpoint names these alarms for its canary, so they cannot refer to it.

  PredictionErrorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Predictions are failing with 5XX.
      Namespace: Emberlet
      MetricName: Predict5XX
      Dimensions:
        - {Name: service, Value: !Ref Name}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref "AWS::NoValue"]

  PlatformErrorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !If [IsAsynchronous, Invocations are failing., Invocations are failing with 5XX.]
      Namespace: AWS/SageMaker
      MetricName: !If [IsAsynchronous, InvocationFailures, Invocation5XXErrors]
      Dimensions:
        - {Name: EndpointName, Value: !Ref "AWS::StackName"}
        - {Name: VariantName, Value: AllTraffic}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref "AWS::NoValue"]

  LatencyAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Predictions are slow.
      Metrics:
        - Id: milliseconds
          Expression: !If [IsAsynchronous, latency, latency / 1000] # ModelLatency is in microseconds
          ReturnData: true
        - Id: latency
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/SageMaker
              MetricName: !If [IsAsynchronous, TotalProcessingTime, ModelLatency]
              Dimensions:
                - {Name: EndpointName, Value: !Ref "AWS::StackName"}
                - {Name: VariantName, Value: AllTraffic}
            Stat: !If [IsAsynchronous, Maximum, p99]
            Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref LatencyAlarmMs
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref "AWS::NoValue"]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub
        - |
          {"widgets": [
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Predictions", "region": "${AWS::Region}", "period": 60, "metrics": [
                ["Emberlet", "PredictTotal", "service", "${Name}", {"stat": "Sum"}],
                ["Emberlet", "Predict4XX", "service", "${Name}", {"stat": "Sum"}],
                ["Emberlet", "Predict5XX", "service", "${Name}", {"stat": "Sum"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Latency", "region": "${AWS::Region}", "period": 60, "metrics": [
                ["Emberlet", "LatencyOverall", "service", "${Name}", {"stat": "p50"}],
                ["Emberlet", "LatencyOverall", "service", "${Name}", {"stat": "p99"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Where the time goes", "region": "${AWS::Region}", "period": 60, "metrics": [
                ["Emberlet", "QueueTime", "service", "${Name}", {"stat": "Average"}],
                ["Emberlet", "LatencyPreprocess", "service", "${Name}", {"stat": "Average"}],
                ["Emberlet", "LatencyInference", "service", "${Name}", {"stat": "Average"}],
                ["Emberlet", "LatencyPostprocess", "service", "${Name}", {"stat": "Average"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Starts", "region": "${AWS::Region}", "period": 60, "metrics": [
                ["Emberlet", "ColdStart", "service", "${Name}", {"stat": "Sum"}],
                ["Emberlet", "LoadTime", "service", "${Name}", {"stat": "Maximum"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "CPU and memory", "region": "${AWS::Region}", "period": 60, "metrics": [
                ["Emberlet", "CPUUtilization", "service", "${Name}", {"stat": "Average"}],
                ["Emberlet", "MemoryUtilization", "service", "${Name}", {"stat": "Maximum"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "SageMaker", "region": "${AWS::Region}", "period": 60, "metrics": [${Counts}]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "SageMaker latency", "region": "${AWS::Region}", "period": 60, "metrics": [${Latencies}]}}
          ]}
        - Counts: !If
            - IsAsynchronous
            - !Sub |
              ["AWS/SageMaker", "InvocationFailures", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "Sum"}],
              ["AWS/SageMaker", "ExpiredRequests", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "Sum"}],
              ["AWS/SageMaker", "ApproximateBacklogSize", "EndpointName", "${AWS::StackName}", {"stat": "Maximum"}]
            - !Sub |
              ["AWS/SageMaker", "Invocations", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "Sum"}],
              ["AWS/SageMaker", "Invocation4XXErrors", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "Sum"}],
              ["AWS/SageMaker", "Invocation5XXErrors", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "Sum"}]
          Latencies: !If
            - IsAsynchronous
            - !Sub |
              ["AWS/SageMaker", "TotalProcessingTime", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "Average"}],
              ["AWS/SageMaker", "TotalProcessingTime", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "Maximum"}]
            - !Sub |
              ["AWS/SageMaker", "ModelLatency", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "p50"}],
              ["AWS/SageMaker", "ModelLatency", "EndpointName", "${AWS::StackName}", "VariantName", "AllTraffic", {"stat": "p99"}]

Outputs:
  EndpointName:
    Value: !GetAtt Endpoint.EndpointName
  BucketName:
    Condition: IsAsynchronous
    Description: Asynchronous requests go under inputs/.
    Value: !Ref Bucket
  LogGroupName:
    Value: !Ref LogGroup
  DashboardUrl:
    Value: !Sub https://console.aws.amazon.com/cloudwatch/home?region=${AWS::Region}#dashboards/dashboard/${Dashboard}
