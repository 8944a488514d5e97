AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: An Emberlet model on Fargate, behind a load balancer.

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
  VpcId:
    Type: AWS::EC2::VPC::Id
    Description: The network of the load balancer and the tasks.
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Two or more of its subnets, each in a different Availability Zone.
  AllowedCidr:
    Type: String
    Description: The addresses that may reach the load balancer, such as the VPC's own range or, if Public, 0.0.0.0/0.
    AllowedPattern: ^([0-9]{1,3}\.){3}[0-9]{1,3}/[0-9]{1,2}$
    ConstraintDescription: must be an IPv4 range, such as 10.0.0.0/16
  AssignPublicIp:
    Type: String
    Description: >-
      Tasks need a public address to pull their image where there is no NAT gateway or VPC endpoint, as in a default
      VPC. They still admit only the load balancer.
    Default: DISABLED
    AllowedValues: [ENABLED, DISABLED]
  Cpu:
    Type: Number
    Description: CPU units for each task. 1024 is one core.
    Default: 1024
    AllowedValues: [256, 512, 1024, 2048, 4096, 8192, 16384]
  MemoryMb:
    Type: Number
    Description: Memory for each task. Fargate takes only some sizes, from about 2 to 8 GB a core.
    Default: 2048
    MinValue: 512
    MaxValue: 122880
  Architecture:
    Type: String
    Description: The processor that the image was built for.
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  MinTasks:
    Type: Number
    Description: The fewest tasks. They and the load balancer are billed by the hour.
    Default: 1
    MinValue: 1
  MaxTasks:
    Type: Number
    Description: The most tasks.
    Default: 4
    MinValue: 1
  HealthGraceSeconds:
    Type: Number
    Description: How long a new task may take to load its model before failed health checks count.
    Default: 120
    MinValue: 0
  TimeoutSeconds:
    Type: Number
    Description: The deadline for a request.
    Default: 60
    MinValue: 1
    MaxValue: 300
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
  Public:
    Type: String
    Description: >-
      Let callers reach the load balancer from the internet. They need the API key, which is made unless Secrets has
      EMBERLET_API_KEYS.
    Default: "false"
    AllowedValues: ["true", "false"]
  KeepApiKey:
    Type: String
    Description: Keep the API key that the stack made while it is not in use, so that callers' copies work again later.
    Default: "false"
    AllowedValues: ["true", "false"]
  PublicSubnetIds:
    Type: String
    Description: The subnets of a public load balancer, if SubnetIds have no route to an internet gateway.
    Default: ""
    AllowedPattern: ^(subnet-[0-9a-f]+(,(?!$)|$))*$
    ConstraintDescription: must be ids that begin with subnet-, separated by commas
  CertificateArn:
    Type: String
    Description: A certificate in ACM, to serve HTTPS in place of HTTP.
    Default: ""
    AllowedPattern: ^(arn:[a-z-]+:acm:[a-z0-9-]+:[0-9]{12}:certificate/[0-9a-f-]+)?$
    ConstraintDescription: must be empty or the ARN of a certificate in ACM
  DomainName:
    Type: String
    Description: A name that the certificate covers. Point it at the output LoadBalancerDnsName.
    Default: ""
    AllowedPattern: ^(([A-Za-z0-9-]+\.)+[A-Za-z0-9-]+)?$
    ConstraintDescription: must be empty or a host name, such as model.example.com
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
    AllowedValues: [0, 5, 10, 15, 30, 60]

Rules:
  PublicNeedsHttps:
    RuleCondition: !Equals [!Ref Public, "true"]
    Assertions:
      - Assert: !Not [!Equals [!Ref CertificateArn, ""]]
        AssertDescription: Public needs CertificateArn, or the API key would cross the internet in the clear.
  WholeHttps:
    RuleCondition: !Or [!Not [!Equals [!Ref CertificateArn, ""]], !Not [!Equals [!Ref DomainName, ""]]]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref CertificateArn, ""]], !Not [!Equals [!Ref DomainName, ""]]]
        AssertDescription: Give both CertificateArn and DomainName, or neither.

Mappings:
  CpuUnits:
    "256": {Cpus: "0.25"}
    "512": {Cpus: "0.5"}
    "1024": {Cpus: "1"}
    "2048": {Cpus: "2"}
    "4096": {Cpus: "4"}
    "8192": {Cpus: "8"}
    "16384": {Cpus: "16"}

Conditions:
  IsArm: !Equals [!Ref Architecture, arm64]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasSecrets: !Not [!Equals [!Ref Secrets, ""]]
  HasReadPrefix: !Not [!Equals [!Ref ReadPrefix, ""]]
  HasWritePrefix: !Not [!Equals [!Ref WritePrefix, ""]]
  HasPolicies: !Not [!Equals [!Ref PolicyArns, ""]]
  HasCanary: !Not [!Equals [!Ref CanaryPercent, ""]]
  HasCertificate: !Not [!Equals [!Ref CertificateArn, ""]]
  IsPublic: !Equals [!Ref Public, "true"]
  BringsKey: !Not
    - !Equals [!Select [0, !Split [",EMBERLET_API_KEYS=", !Sub ",${Secrets}"]], !Sub ",${Secrets}"]
  MakesKey: !And [!Condition IsPublic, !Not [!Condition BringsKey]]
  HoldsKey: !Or [!Condition MakesKey, !Equals [!Ref KeepApiKey, "true"]]
  HasKey: !Or [!Condition IsPublic, !Condition BringsKey]
  HasPublicSubnets: !And [!Condition IsPublic, !Not [!Equals [!Ref PublicSubnetIds, ""]]]

Resources:
  Cluster:
    Type: AWS::ECS::Cluster

  TaskDefinition:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: !Ref Cpu
      Memory: !Ref MemoryMb
      RuntimePlatform:
        OperatingSystemFamily: LINUX
        CpuArchitecture: !If [IsArm, ARM64, X86_64]
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      TaskRoleArn: !GetAtt TaskRole.Arn
      ContainerDefinitions:
        - Name: model
          Image: !Ref ImageUri
          Essential: true
          PortMappings:
            - {ContainerPort: 8080, Protocol: tcp}
          Environment:
            - {Name: EMBERLET_METRICS_SERVICE, Value: !Ref Name}
            # The quota belongs to the task, and the container cannot see it.
            - {Name: EMBERLET_CPUS, Value: !FindInMap [CpuUnits, !Ref Cpu, Cpus]}
            - {Name: EMBERLET_TIMEOUT_SECONDS, Value: !Ref TimeoutSeconds}
            # Above the load balancer's idle timeout, or it would report stray 502s.
            - {Name: EMBERLET_KEEP_ALIVE_SECONDS, Value: "320"}
            - !If
              - MakesKey
              - Name: EMBERLET_SECRETS
                Value: !If
                  - HasSecrets
                  - !Sub ${Secrets},EMBERLET_API_KEYS=${ApiKey}
                  - !Sub EMBERLET_API_KEYS=${ApiKey}
              - !If [HasSecrets, {Name: EMBERLET_SECRETS, Value: !Ref Secrets}, !Ref "AWS::NoValue"]
            # An image too old to read secrets takes this for a misspelling, so it refuses to start too.
            - !If [HasKey, {Name: EMBERLET_NEED_API_KEYS, Value: "true"}, !Ref "AWS::NoValue"]
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref LogGroup
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: emberlet
              mode: non-blocking

  # It has no DesiredCount, so that an update keeps the tasks that scaling added.
  Service:
    Type: AWS::ECS::Service
    DependsOn: [Listener, TaskIngress]
    Properties:
      Cluster: !Ref Cluster
      TaskDefinition: !Ref TaskDefinition
      LaunchType: FARGATE
      HealthCheckGracePeriodSeconds: !Ref HealthGraceSeconds
      DeploymentConfiguration:
        MinimumHealthyPercent: 100
        MaximumPercent: 200
        DeploymentCircuitBreaker: {Enable: true, Rollback: true}
        Strategy: !If [HasCanary, CANARY, ROLLING]
        CanaryConfiguration: !If
          - HasCanary
          - {CanaryPercent: !Ref CanaryPercent, CanaryBakeTimeInMinutes: !Ref CanaryMinutes}
          - !Ref AWS::NoValue
        BakeTimeInMinutes: !If [HasCanary, 0, !Ref "AWS::NoValue"] # after the rest of the traffic has moved
        Alarms: !If
          - HasCanary
          - AlarmNames: [!Ref PredictionErrorAlarm, !Ref PlatformErrorAlarm, !Ref LatencyAlarm]
            Enable: true
            Rollback: true
          - {AlarmNames: [], Enable: false, Rollback: false} # left out, ECS would keep what it had
      NetworkConfiguration:
        AwsvpcConfiguration:
          AssignPublicIp: !Ref AssignPublicIp
          Subnets: !Ref SubnetIds
          SecurityGroups: [!GetAtt TaskSecurityGroup.GroupId]
      LoadBalancers:
        - ContainerName: model
          ContainerPort: 8080
          TargetGroupArn: !Ref TargetGroup
          AdvancedConfiguration: !If
            - HasCanary
            - AlternateTargetGroupArn: !Ref CanaryTargetGroup
              ProductionListenerRule: !Ref CanaryRule
              RoleArn: !GetAtt CanaryRole.Arn
            - !Ref AWS::NoValue

  LogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  # What ECS may do to start a task.
  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: Start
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
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt LogGroup.Arn

  # What the model's own code may do.
  TaskRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasPolicies, !Split [",", !Ref PolicyArns], !Ref "AWS::NoValue"]
      Policies:
        - PolicyName: Serve
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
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

  ApiKey:
    Type: AWS::SecretsManager::Secret
    Condition: HoldsKey
    Properties:
      Description: !Sub The API key of ${Name}
      GenerateSecretString: {PasswordLength: 40, ExcludePunctuation: true}

  # ---- Network: AllowedCidr -> load balancer -> tasks -> HTTPS

  LoadBalancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Type: application
      Scheme: !If [IsPublic, internet-facing, internal]
      Subnets: !If [HasPublicSubnets, !Split [",", !Ref PublicSubnetIds], !Ref SubnetIds]
      SecurityGroups: [!GetAtt LoadBalancerSecurityGroup.GroupId]
      LoadBalancerAttributes:
        - {Key: idle_timeout.timeout_seconds, Value: "310"} # above the longest TimeoutSeconds

  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref LoadBalancer
      Protocol: !If [HasCertificate, HTTPS, HTTP]
      Port: !If [HasCertificate, 443, 80]
      Certificates: !If [HasCertificate, [{CertificateArn: !Ref CertificateArn}], !Ref "AWS::NoValue"]
      SslPolicy: !If [HasCertificate, ELBSecurityPolicy-TLS13-1-2-2021-06, !Ref "AWS::NoValue"]
      DefaultActions:
        - {Type: forward, TargetGroupArn: !Ref TargetGroup}

  TargetGroup:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref VpcId
      TargetType: ip
      Protocol: HTTP
      # Tasks register their own port. A change here makes a new group, as a new load balancer needs, so the public one
      # never reaches tasks that have no key.
      Port: !If [IsPublic, 80, 8080]
      HealthCheckPath: /ping
      HealthCheckIntervalSeconds: 10
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 3
      TargetGroupAttributes:
        - {Key: deregistration_delay.timeout_seconds, Value: !Ref TimeoutSeconds} # requests in flight can finish
        - {Key: load_balancing.algorithm.type, Value: least_outstanding_requests}

  LoadBalancerSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Emberlet load balancer
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - Description: Callers
          IpProtocol: tcp
          FromPort: !If [HasCertificate, 443, 80]
          ToPort: !If [HasCertificate, 443, 80]
          CidrIp: !Ref AllowedCidr

  LoadBalancerEgress:
    Type: AWS::EC2::SecurityGroupEgress
    Properties:
      Description: Load balancer to target
      GroupId: !GetAtt LoadBalancerSecurityGroup.GroupId
      DestinationSecurityGroupId: !GetAtt TaskSecurityGroup.GroupId
      IpProtocol: tcp
      FromPort: 8080
      ToPort: 8080

  TaskSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Emberlet tasks
      VpcId: !Ref VpcId
      SecurityGroupEgress:
        - {Description: Images and logs, IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0}

  TaskIngress:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Load balancer to target
      GroupId: !GetAtt TaskSecurityGroup.GroupId
      SourceSecurityGroupId: !GetAtt LoadBalancerSecurityGroup.GroupId
      IpProtocol: tcp
      FromPort: 8080
      ToPort: 8080

  # ---- Canary: each update starts in the idle group, and ECS moves the rule's weights

  CanaryTargetGroup:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Condition: HasCanary
    Properties:
      VpcId: !Ref VpcId
      TargetType: ip
      Protocol: HTTP
      Port: !If [IsPublic, 80, 8080]
      HealthCheckPath: /ping
      HealthCheckIntervalSeconds: 10
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 3
      TargetGroupAttributes:
        - {Key: deregistration_delay.timeout_seconds, Value: !Ref TimeoutSeconds}
        - {Key: load_balancing.algorithm.type, Value: least_outstanding_requests}

  CanaryRule:
    Type: AWS::ElasticLoadBalancingV2::ListenerRule
    Condition: HasCanary
    Properties:
      ListenerArn: !Ref Listener
      Priority: 1
      Conditions:
        - {Field: path-pattern, PathPatternConfig: {Values: ["/*"]}}
      Actions:
        - Type: forward
          ForwardConfig:
            TargetGroups:
              - {TargetGroupArn: !Ref TargetGroup, Weight: 1}
              - {TargetGroupArn: !Ref CanaryTargetGroup, Weight: 0}

  CanaryRole:
    Type: AWS::IAM::Role
    Condition: HasCanary
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonECSInfrastructureRolePolicyForLoadBalancers

  # ---- Autoscaling

  ScalableTarget:
    Type: AWS::ApplicationAutoScaling::ScalableTarget
    Properties:
      ServiceNamespace: ecs
      ScalableDimension: ecs:service:DesiredCount
      ResourceId: !Sub service/${Cluster}/${Service.Name}
      MinCapacity: !Ref MinTasks
      MaxCapacity: !Ref MaxTasks

  CpuScaling:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Properties:
      PolicyName: Cpu
      PolicyType: TargetTrackingScaling
      ScalingTargetId: !Ref ScalableTarget
      TargetTrackingScalingPolicyConfiguration:
        TargetValue: 60
        ScaleOutCooldown: 60
        PredefinedMetricSpecification: {PredefinedMetricType: ECSServiceAverageCPUUtilization}

  # ---- Monitoring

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
      AlarmDescription: The load balancer is getting no answer from the tasks.
      Namespace: AWS/ApplicationELB
      MetricName: HTTPCode_ELB_5XX_Count
      Dimensions:
        - {Name: LoadBalancer, Value: !GetAtt LoadBalancer.LoadBalancerFullName}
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
            "title": "Load balancer", "region": "${AWS::Region}", "period": 60, "metrics": [
              ["AWS/ApplicationELB", "RequestCount", "LoadBalancer", "${LoadBalancer.LoadBalancerFullName}", {"stat": "Sum"}],
              ["AWS/ApplicationELB", "HTTPCode_ELB_5XX_Count", "LoadBalancer", "${LoadBalancer.LoadBalancerFullName}", {"stat": "Sum"}]]}}
        ]}

Outputs:
  Url:
    Description: It ends with a slash, and can be reached only from AllowedCidr.
    Value: !If [HasCertificate, !Sub "https://${DomainName}/", !Sub "http://${LoadBalancer.DNSName}/"]
  LoadBalancerDnsName:
    Value: !GetAtt LoadBalancer.DNSName
  ApiKeyArn:
    Condition: MakesKey
    Description: The secret that holds the API key.
    Value: !Ref ApiKey
  TargetGroupArn:
    Value: !Ref TargetGroup
  LogGroupName:
    Value: !Ref LogGroup
  DashboardUrl:
    Value: !Sub https://console.aws.amazon.com/cloudwatch/home?region=${AWS::Region}#dashboards/dashboard/${Dashboard}
