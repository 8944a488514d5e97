AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: An Emberlet model on Lambda, behind IAM authentication or an API key.

Metadata:
  cfn-lint:
    config:
      ignore_checks: [W1030, W1033] # it cannot see that conditions and rules keep empty values from being used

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
  MemoryMb:
    Type: Number
    Description: Memory, which also buys CPU. 1,769 MB is one core, and the runtime reads its share from this.
    Default: 1769
    MinValue: 128
    MaxValue: 10240
  TimeoutSeconds:
    Type: Number
    Description: The longest invocation. An HTTP API stops waiting after 30 seconds, whatever this is.
    Default: 30
    MinValue: 1
    MaxValue: 900
  Architecture:
    Type: String
    Description: The processor that the image was built for.
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  Endpoint:
    Type: String
    Description: The way in for HTTP. Both need requests signed with SigV4, unless Public.
    Default: function-url
    AllowedValues: [function-url, http-api]
  SnapStart:
    Type: String
    Description: Start from a snapshot of the loaded model. The snapshot is billed for as long as it exists.
    Default: "false"
    AllowedValues: ["true", "false"]
  ProvisionedConcurrency:
    Type: Number
    Description: Environments to keep loaded. They are billed by the hour.
    Default: 0
    MinValue: 0
  QueueTrigger:
    Type: String
    Description: Make a queue, and predict on each message.
    Default: "false"
    AllowedValues: ["true", "false"]
  BucketTrigger:
    Type: String
    Description: Make a bucket, and predict on each object put under inputs/. It notifies through the queue.
    Default: "false"
    AllowedValues: ["true", "false"]
  QueueBatchSize:
    Type: Number
    Description: >-
      Messages in one invocation. More cost less, but all must fit in TimeoutSeconds: one that there is no time for
      uses up one of its five tries.
    Default: 1
    MinValue: 1
    MaxValue: 10
  QueueVisibilitySeconds:
    Type: Number
    Description: The wait before a failed message is tried again. Keep it at six times TimeoutSeconds or more.
    Default: 900
    MinValue: 1
    MaxValue: 43200
  QueueMaxConcurrency:
    Type: Number
    Description: The most environments that the queue may use at once. The rest of the account's are left for the URL.
    Default: 5
    MinValue: 2
    MaxValue: 1000
  OutputPrefix:
    Type: String
    Description: >-
      s3://BUCKET/PREFIX/ for the results of events and for oversized replies. With none, they go to outputs/ in the
      trigger's bucket. With no bucket either, results go to the log.
    Default: ""
    MaxLength: 128
    AllowedPattern: ^(s3://[a-z0-9][a-z0-9.-]+/([A-Za-z0-9_.=-]+/)*)?$
    ConstraintDescription: must be empty or s3://BUCKET/PREFIX/, with the last slash and up to 128 characters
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
    Description: The alarm rings when p99 latency is above this in three minutes out of five.
    Default: 1000
    MinValue: 1
  Secrets:
    Type: String
    Description: >-
      NAME=ARN,NAME=ARN. The model gets each Secrets Manager or Parameter Store value as the variable NAME, and the role
      the right to read it.
    Default: ""
    MaxLength: 2048
    AllowedPattern: ^([A-Za-z]\w+=arn:[a-z-]+:(secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[\w/+=.@!-]+-[A-Za-z0-9]{6}|ssm:[a-z0-9-]+:[0-9]{12}:parameter/[\w/.-]+)(,(?!$)|$))*$
    ConstraintDescription: must be NAME=ARN,NAME=ARN with whole ARNs of secrets or parameters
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
    Description: Puts the function in a VPC. It then reaches AWS only through a NAT gateway or VPC endpoints.
    Default: ""
    AllowedPattern: ^(subnet-[0-9a-f]+(,(?!$)|$))*$
    ConstraintDescription: must be ids that begin with subnet-, separated by commas
  SecurityGroupIds:
    Type: String
    Description: Its security groups in that VPC.
    Default: ""
    AllowedPattern: ^(sg-[0-9a-f]+(,(?!$)|$))*$
    ConstraintDescription: must be ids that begin with sg-, separated by commas
  Public:
    Type: String
    Description: >-
      Let callers reach the function URL without IAM. They need the API key, which is made unless Secrets has
      EMBERLET_API_KEYS.
    Default: "false"
    AllowedValues: ["true", "false"]
  KeepApiKey:
    Type: String
    Description: Keep the API key that the stack made while it is not in use, so that callers' copies work again later.
    Default: "false"
    AllowedValues: ["true", "false"]
  CanaryPercent:
    Type: String
    Description: The share of traffic that an update gets first, while an alarm rolls it back.
    Default: ""
    AllowedPattern: ^([1-9]|[1-4][0-9]|50)?$
    ConstraintDescription: must be empty, or from 1 to 50
  CanaryMinutes:
    Type: Number
    Description: How long that lasts.
    Default: 10
    AllowedValues: [5, 10, 15, 30, 60]

Rules:
  OneWayToStayWarm:
    RuleCondition: !Equals [!Ref SnapStart, "true"]
    Assertions:
      - Assert: !Equals [!Ref ProvisionedConcurrency, "0"]
        AssertDescription: Lambda cannot combine SnapStart with provisioned concurrency. Choose one.
  OnlyAFunctionUrlIsPublic:
    RuleCondition: !Equals [!Ref Public, "true"]
    Assertions:
      - Assert: !Equals [!Ref Endpoint, function-url]
        AssertDescription: Public needs Endpoint to be function-url.
  WholeNetwork:
    RuleCondition: !Or [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
        AssertDescription: Give both SubnetIds and SecurityGroupIds, or neither.

Conditions:
  HasFunctionUrl: !Equals [!Ref Endpoint, function-url]
  HasHttpApi: !Equals [!Ref Endpoint, http-api]
  HasSnapStart: !Equals [!Ref SnapStart, "true"]
  IsProvisioned: !Not [!Equals [!Ref ProvisionedConcurrency, "0"]]
  HasBucket: !Equals [!Ref BucketTrigger, "true"]
  HasQueue: !Or [!Equals [!Ref QueueTrigger, "true"], !Condition HasBucket]
  HasOutputPrefix: !Not [!Equals [!Ref OutputPrefix, ""]]
  WritesToOwnBucket: !And [!Condition HasBucket, !Not [!Condition HasOutputPrefix]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasSecrets: !Not [!Equals [!Ref Secrets, ""]]
  HasReadPrefix: !Not [!Equals [!Ref ReadPrefix, ""]]
  HasWritePrefix: !Not [!Equals [!Ref WritePrefix, ""]]
  HasPolicies: !Not [!Equals [!Ref PolicyArns, ""]]
  HasCanary: !Not [!Equals [!Ref CanaryPercent, ""]]
  IsInVpc: !Not [!Equals [!Ref SubnetIds, ""]]
  IsPublic: !Equals [!Ref Public, "true"]
  BringsKey: !Not
    - !Equals [!Select [0, !Split [",EMBERLET_API_KEYS=", !Sub ",${Secrets}"]], !Sub ",${Secrets}"]
  MakesKey: !And [!Condition IsPublic, !Not [!Condition BringsKey]]
  HoldsKey: !Or [!Condition MakesKey, !Equals [!Ref KeepApiKey, "true"]]
  HasKey: !Or [!Condition IsPublic, !Condition BringsKey]

Resources:
  Function:
    Type: AWS::Serverless::Function
    Properties:
      PackageType: Image
      # SAM publishes a version when any parameter here changes. The others are too long for the description, below.
      ImageUri: !Select [0, [!Ref ImageUri, !Ref Secrets, !Ref SubnetIds, !Ref SecurityGroupIds, !Ref Public]]
      ImageConfig:
        Command: [emberlet.aws_lambda.handler] # Lambda does not need it, but `sam local` can fail with no command
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemoryMb
      Timeout: !Ref TimeoutSeconds
      Role: !GetAtt Role.Arn
      LoggingConfig:
        LogGroup: !Ref LogGroup
      Environment:
        Variables:
          EMBERLET_METRICS_SERVICE: !Ref Name
          EMBERLET_OUTPUT_PREFIX: !If
            - HasOutputPrefix
            - !Ref OutputPrefix
            - !If [HasBucket, !Sub "s3://${Bucket}/outputs/", !Ref "AWS::NoValue"]
          EMBERLET_SECRETS: !If
            - MakesKey
            - !If [HasSecrets, !Sub "${Secrets},EMBERLET_API_KEYS=${ApiKey}", !Sub "EMBERLET_API_KEYS=${ApiKey}"]
            - !If [HasSecrets, !Ref Secrets, !Ref "AWS::NoValue"]
          # An image too old to read secrets takes this for a misspelling, so it refuses to start too.
          EMBERLET_NEED_API_KEYS: !If [HasKey, "true", !Ref "AWS::NoValue"]
          # When Public is turned off, the alias moves to a version with no key before the URL closes.
          EMBERLET_IAM_ONLY: !If [IsPublic, !Ref "AWS::NoValue", "true"]
      VpcConfig: !If
        - IsInVpc
        - {SubnetIds: !Split [",", !Ref SubnetIds], SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]}
        - !Ref AWS::NoValue
      SnapStart: !If [HasSnapStart, {ApplyOn: PublishedVersions}, !Ref "AWS::NoValue"]
      ProvisionedConcurrencyConfig: !If
        - IsProvisioned
        - ProvisionedConcurrentExecutions: !Ref ProvisionedConcurrency
        - !Ref AWS::NoValue
      # SnapStart and provisioned concurrency work only on a published version, so all callers use this alias.
      AutoPublishAlias: live
      AutoPublishAliasAllProperties: true
      VersionDeletionPolicy: Delete # an old version's snapshot would go on being billed
      # SAM publishes a version for a new image or an edit here, but not for a parameter's new value. A new description
      # does, so name in both of these every other parameter that the function uses.
      Description: !Sub >-
        ${Name}, ${Architecture}, ${MemoryMb} MB, ${TimeoutSeconds} s, SnapStart ${SnapStart},
        bucket ${BucketTrigger} ${OutputPrefix}
      VersionDescription: !Sub >-
        ${Name}, ${Architecture}, ${MemoryMb} MB, ${TimeoutSeconds} s, SnapStart ${SnapStart},
        bucket ${BucketTrigger} ${OutputPrefix}
      DeploymentPreference:
        Enabled: !Ref CanaryPercent # SAM reads this before any condition, and takes all but "" as true
        Type: !If [HasCanary, !Ref CanaryConfig, AllAtOnce]
        Role: !If [HasCanary, !GetAtt CanaryRole.Arn, !Ref "AWS::NoValue"]
        Alarms: [!Ref PredictionErrorAlarm, !Ref PlatformErrorAlarm, !Ref LatencyAlarm]

  LogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasPolicies, !Split [",", !Ref PolicyArns], !Ref "AWS::NoValue"]
      Policies:
        - PolicyName: Serve
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt LogGroup.Arn
              - !If
                - HasQueue
                - Effect: Allow
                  Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
                  Resource: !GetAtt Queue.Arn
                - !Ref AWS::NoValue
              - !If
                - HasBucket
                - Effect: Allow
                  Action: ["s3:GetObject", "s3:GetObjectVersion"]
                  Resource: !Sub ${Bucket.Arn}/inputs/*
                - !Ref AWS::NoValue
              # Whatever OutputPrefix says, the function cannot trigger itself.
              - !If
                - HasBucket
                - Effect: Deny
                  Action: s3:PutObject
                  Resource: !Sub ${Bucket.Arn}/inputs/*
                - !Ref AWS::NoValue
              # An oversized reply is a redirect to a URL that this role signs, so it reads its output too.
              - !If
                - WritesToOwnBucket
                - Effect: Allow
                  Action: ["s3:GetObject", "s3:PutObject"]
                  Resource: !Sub ${Bucket.Arn}/outputs/*
                - !Ref AWS::NoValue
              - !If
                - HasOutputPrefix
                - Effect: Allow
                  Action: ["s3:GetObject", "s3:PutObject"]
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Path}*
                    - Path: !Join ["", !Split ["s3://", !Ref OutputPrefix]]
                - !Ref AWS::NoValue
              # For the `cloudwatch` sink.
              - Effect: Allow
                Action: cloudwatch:PutMetricData
                Resource: "*" # the action has no resource
                Condition:
                  StringEquals: {"cloudwatch:namespace": Emberlet}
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
              # A kept key too: the release before needs it until the traffic has moved.
              - !If
                - HoldsKey
                - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref ApiKey}
                - !Ref AWS::NoValue
              # For Lambda itself. Calls from the function's code have a source function.
              - !If
                - IsInVpc
                - Effect: Allow
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                  Condition:
                    "Null": {"lambda:SourceFunctionArn": "true"}
                - !Ref AWS::NoValue

  # ---- Canary

  CanaryConfig:
    Type: AWS::CodeDeploy::DeploymentConfig
    Condition: HasCanary
    Properties:
      ComputePlatform: Lambda
      TrafficRoutingConfig:
        Type: TimeBasedCanary
        TimeBasedCanary: {CanaryPercentage: !Ref CanaryPercent, CanaryInterval: !Ref CanaryMinutes}

  CanaryRole:
    Type: AWS::IAM::Role
    Condition: HasCanary
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: codedeploy.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: Shift
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["lambda:GetAlias", "lambda:GetProvisionedConcurrencyConfig", "lambda:UpdateAlias"]
                Resource: [!GetAtt Function.Arn, !Sub "${Function.Arn}:*"]
              - {Effect: Allow, Action: "cloudwatch:DescribeAlarms", Resource: "*"}

  # ---- HTTP

  # Unless it is public, callers need lambda:InvokeFunctionUrl and lambda:InvokeFunction on the alias.
  FunctionUrl:
    Type: AWS::Lambda::Url
    Condition: HasFunctionUrl
    Properties:
      TargetFunctionArn: !Ref Function.Alias
      AuthType: !If [IsPublic, NONE, AWS_IAM]

  ApiKey:
    Type: AWS::SecretsManager::Secret
    Condition: HoldsKey
    Properties:
      Description: !Sub The API key of ${Name}
      GenerateSecretString: {PasswordLength: 40, ExcludePunctuation: true}

  PublicUrlPermission:
    Type: AWS::Lambda::Permission
    Condition: IsPublic
    Properties:
      Action: lambda:InvokeFunctionUrl
      FunctionName: !Ref Function.Alias
      Principal: "*"
      FunctionUrlAuthType: NONE

  # Only through the URL, since a direct invocation needs no key.
  PublicInvokePermission:
    Type: AWS::Lambda::Permission
    Condition: IsPublic
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Function.Alias
      Principal: "*"
      InvokedViaFunctionUrl: true

  # Callers need execute-api:Invoke on the API.
  Api:
    Type: AWS::ApiGatewayV2::Api
    Condition: HasHttpApi
    Properties:
      Name: !Ref Name
      ProtocolType: HTTP

  ApiIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: HasHttpApi
    Properties:
      ApiId: !Ref Api
      IntegrationType: AWS_PROXY
      IntegrationUri: !Ref Function.Alias
      PayloadFormatVersion: "2.0"

  ApiRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: HasHttpApi
    Properties:
      ApiId: !Ref Api
      RouteKey: $default
      AuthorizationType: AWS_IAM
      Target: !Sub integrations/${ApiIntegration}

  ApiStage:
    Type: AWS::ApiGatewayV2::Stage
    Condition: HasHttpApi
    Properties:
      ApiId: !Ref Api
      StageName: $default
      AutoDeploy: true

  ApiPermission:
    Type: AWS::Lambda::Permission
    Condition: HasHttpApi
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Function.Alias
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*/*

  # ---- Triggers: bucket -> queue -> function, and after five failures -> dead-letter queue

  Queue:
    Type: AWS::SQS::Queue
    Condition: HasQueue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: !Ref QueueVisibilitySeconds
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 5

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: HasQueue
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: {AWS: "*"}
            Action: sqs:*
            Resource: !GetAtt Queue.Arn
            Condition:
              Bool: {"aws:SecureTransport": "false"}
          # S3 tries this while it creates the bucket, so it can name only the account.
          - !If
            - HasBucket
            - Effect: Allow
              Principal: {Service: s3.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
              Condition:
                StringEquals: {"aws:SourceAccount": !Ref "AWS::AccountId"}
            - !Ref AWS::NoValue

  QueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: HasQueue
    Properties:
      EventSourceArn: !GetAtt Queue.Arn
      FunctionName: !Ref Function.Alias
      BatchSize: !Ref QueueBatchSize
      ScalingConfig: {MaximumConcurrency: !Ref QueueMaxConcurrency}
      FunctionResponseTypes: [ReportBatchItemFailures] # without it, failed messages would be deleted

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Condition: HasQueue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600 # 14 days, the most

  DeadLetterQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: HasQueue
    Properties:
      Queues: [!Ref DeadLetterQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: {AWS: "*"}
            Action: sqs:*
            Resource: !GetAtt DeadLetterQueue.Arn
            Condition:
              Bool: {"aws:SecureTransport": "false"}

  Bucket:
    Type: AWS::S3::Bucket
    Condition: HasBucket
    DependsOn: QueuePolicy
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
      NotificationConfiguration:
        QueueConfigurations:
          - Event: s3:ObjectCreated:*
            Queue: !GetAtt Queue.Arn
            Filter:
              S3Key:
                Rules:
                  - {Name: prefix, Value: inputs/}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: HasBucket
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

  # ---- Monitoring

  # A failed HTTP request or message is a successful invocation, so Lambda's Errors alone would miss it.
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
      AlarmDescription: Invocations are failing, crashing or timing out.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref Function}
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
      Namespace: Emberlet
      MetricName: LatencyOverall
      Dimensions:
        - {Name: service, Value: !Ref Name}
      ExtendedStatistic: p99
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref LatencyAlarmMs
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref "AWS::NoValue"]

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasQueue
    Properties:
      AlarmDescription: Messages are waiting in the dead-letter queue.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref "AWS::NoValue"]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub |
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
            "title": "Lambda", "region": "${AWS::Region}", "period": 60, "metrics": [
              ["AWS/Lambda", "Invocations", "FunctionName", "${Function}", {"stat": "Sum"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${Function}", {"stat": "Sum"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Function}", {"stat": "Sum"}],
              ["AWS/Lambda", "ConcurrentExecutions", "FunctionName", "${Function}", {"stat": "Maximum"}]]}}
        ]}

Outputs:
  Url:
    Description: It ends with a slash.
    Value: !If [HasHttpApi, !Sub "${Api.ApiEndpoint}/", !GetAtt FunctionUrl.FunctionUrl]
  FunctionName:
    Description: Invoke it with the qualifier `live`.
    Value: !Ref Function
  ApiKeyArn:
    Condition: MakesKey
    Description: The secret that holds the API key.
    Value: !Ref ApiKey
  QueueUrl:
    Condition: HasQueue
    Value: !Ref Queue
  DeadLetterQueueUrl:
    Condition: HasQueue
    Value: !Ref DeadLetterQueue
  BucketName:
    Condition: HasBucket
    Value: !Ref Bucket
  LogGroupName:
    Value: !Ref LogGroup
  DashboardUrl:
    Value: !Sub https://console.aws.amazon.com/cloudwatch/home?region=${AWS::Region}#dashboards/dashboard/${Dashboard}
