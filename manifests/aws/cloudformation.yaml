AWSTemplateFormatVersion: "2010-09-09"
Description: The roles, the interruption queue and the event rules that karpenter-scheduler needs for one EKS cluster.

Parameters:
  ClusterName:
    Type: String
    Description: The EKS cluster, which must exist in this account and region. The queue gets the same name.
    AllowedPattern: "[0-9A-Za-z][A-Za-z0-9_-]{0,79}"
  NodeRoleName:
    Type: String
    Description: The name to give the node role. Empty means KarpenterNodeRole-CLUSTER, which fits cluster names of up to 46 characters.
    Default: ""
    AllowedPattern: '[\w+=,.@-]{0,64}'
  NodeAccess:
    Type: String
    Description: The access entry that lets nodes join. Choose none if the cluster uses only the aws-auth ConfigMap, and map the node role there.
    Default: EC2_LINUX
    AllowedValues: [EC2_LINUX, EC2_WINDOWS, none]
  Namespace:
    Type: String
    Description: The namespace of the scheduler's service account.
    Default: kube-system
    AllowedPattern: "[a-z0-9-]+"
  ServiceAccount:
    Type: String
    Description: The scheduler's service account.
    Default: karpenter-scheduler
    AllowedPattern: "[a-z0-9.-]+"
  OIDCIssuer:
    Type: String
    Description: For IRSA, the cluster's OIDC issuer without https://. Empty means EKS Pod Identity.
    Default: ""
    AllowedPattern: "[A-Za-z0-9./-]*"
  AMIParameters:
    Type: String
    Description: The SSM parameters of your own that an EC2NodeClass may name in ssmParameter. AWS's public ones are always readable.
    Default: /karpenter/*
    AllowedPattern: "/[A-Za-z0-9_./*-]+"

Conditions:
  DefaultNodeRoleName: !Equals [!Ref NodeRoleName, ""]
  PodIdentity: !Equals [!Ref OIDCIssuer, ""]
  NodeAccessEntry: !Not [!Equals [!Ref NodeAccess, none]]

Resources:
  # A resource is the cluster's if eks:eks-cluster-name names the cluster and karpenter.sh/nodepool
  # is present. The second tag keeps other nodes of the same cluster out of reach.
  ControllerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: !Sub Lets karpenter-scheduler run the nodes of ${ClusterName}
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ReadEC2
            Effect: Allow
            Action:
              - ec2:DescribeCapacityReservations
              - ec2:DescribeImages
              - ec2:DescribeInstanceStatus
              - ec2:DescribeInstanceTypeOfferings
              - ec2:DescribeInstanceTypes
              - ec2:DescribeInstances
              - ec2:DescribeLaunchTemplates
              - ec2:DescribePlacementGroups
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSpotPriceHistory
              - ec2:DescribeSubnets
            Resource: ["*"]
            Condition:
              StringEquals:
                aws:RequestedRegion: [!Sub "${AWS::Region}"]
          - Sid: ReadGlobalLists
            Effect: Allow
            Action:
              - iam:ListInstanceProfiles
              - pricing:GetProducts
            Resource: ["*"]
          - Sid: ReadCluster
            Effect: Allow
            Action:
              - eks:DescribeCluster
            Resource:
              - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - Sid: ReadZonalShifts
            Effect: Allow
            Action:
              - arc-zonal-shift:GetManagedResource
            Resource: ["*"]
            Condition:
              StringEquals:
                arc-zonal-shift:ResourceIdentifier:
                  - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - Sid: ReadImageParameters
            Effect: Allow
            Action:
              - ssm:GetParameter
            Resource:
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${AMIParameters}

          # A fleet calls RunInstances with the controller's permissions. Subnets, groups and
          # reservations may be shared from other accounts.
          - Sid: LaunchWithWhatClassesSelect
            Effect: Allow
            Action:
              - ec2:CreateFleet
              - ec2:RunInstances
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*
          - Sid: CreateOwned
            Effect: Allow
            Action:
              - ec2:CreateFleet
              - ec2:CreateLaunchTemplate
              - ec2:RunInstances
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*
            Condition:
              StringEquals:
                aws:RequestTag/eks:eks-cluster-name: [!Sub "${ClusterName}"]
              "Null":
                aws:RequestTag/karpenter.sh/nodepool: ["false"]
          - Sid: TagWhileCreating
            Effect: Allow
            Action:
              - ec2:CreateTags
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*
            Condition:
              StringEquals:
                aws:RequestTag/eks:eks-cluster-name: [!Sub "${ClusterName}"]
                ec2:CreateAction: [CreateFleet, CreateLaunchTemplate, RunInstances]
          - Sid: UseAndDeleteOwned
            Effect: Allow
            Action:
              - ec2:CreateFleet
              - ec2:DeleteLaunchTemplate
              - ec2:RebootInstances
              - ec2:RunInstances
              - ec2:TerminateInstances
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
            Condition:
              StringEquals:
                aws:ResourceTag/eks:eks-cluster-name: [!Sub "${ClusterName}"]
              "Null":
                aws:ResourceTag/karpenter.sh/nodepool: ["false"]
          - Sid: NameOwnedInstances
            Effect: Allow
            Action:
              - ec2:CreateTags
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*
            Condition:
              StringEquals:
                aws:ResourceTag/eks:eks-cluster-name: [!Sub "${ClusterName}"]
              "Null":
                aws:ResourceTag/karpenter.sh/nodepool: ["false"]
              ForAllValues:StringEquals:
                aws:TagKeys:
                  - Name
                  - eks:eks-cluster-name
                  - karpenter.sh/nodeclaim
              StringEqualsIfExists:
                aws:RequestTag/eks:eks-cluster-name: [!Sub "${ClusterName}"]

          - Sid: PassNodeRole
            Effect: Allow
            Action:
              - iam:PassRole
            Resource: [!Sub "${NodeRole.Arn}"]
            Condition:
              StringEquals:
                iam:PassedToService: [ec2.amazonaws.com, ec2.amazonaws.com.cn]
          # A profile that does not exist yet has neither a path nor tags to narrow this by.
          - Sid: ReadProfiles
            Effect: Allow
            Action:
              - iam:GetInstanceProfile
            Resource:
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*
          # IAM is global, so the region tells clusters of one name apart.
          - Sid: CreateOwnedProfiles
            Effect: Allow
            Action:
              - iam:CreateInstanceProfile
              - iam:TagInstanceProfile
            Resource:
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/karpenter/${AWS::Region}/${ClusterName}/*
            Condition:
              StringEquals:
                aws:RequestTag/eks:eks-cluster-name: [!Sub "${ClusterName}"]
                aws:RequestTag/topology.kubernetes.io/region: [!Sub "${AWS::Region}"]
          - Sid: ChangeOwnedProfiles
            Effect: Allow
            Action:
              - iam:AddRoleToInstanceProfile
              - iam:DeleteInstanceProfile
              - iam:RemoveRoleFromInstanceProfile
            Resource:
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*
            Condition:
              StringEquals:
                aws:ResourceTag/eks:eks-cluster-name: [!Sub "${ClusterName}"]
                aws:ResourceTag/topology.kubernetes.io/region: [!Sub "${AWS::Region}"]

          # sqs:DeleteMessage also covers DeleteMessageBatch.
          - Sid: ConsumeInterruptions
            Effect: Allow
            Action:
              - sqs:DeleteMessage
              - sqs:GetQueueUrl
              - sqs:ReceiveMessage
            Resource: [!Sub "${Queue.Arn}"]

  ControllerRole:
    Type: AWS::IAM::Role
    Properties:
      Description: !Sub karpenter-scheduler in ${ClusterName}
      ManagedPolicyArns: [!Ref ControllerPolicy]
      AssumeRolePolicyDocument: !If
        - PodIdentity
        - Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal: {Service: pods.eks.amazonaws.com}
              Action:
                - sts:AssumeRole
                - sts:TagSession
        # This is text, because CloudFormation substitutes nothing in a map's keys.
        - !Sub |
          {"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Principal": {"Federated": "arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OIDCIssuer}"},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {"StringEquals": {
              "${OIDCIssuer}:aud": "sts.amazonaws.com",
              "${OIDCIssuer}:sub": "system:serviceaccount:${Namespace}:${ServiceAccount}"
            }}
          }]}

  ControllerIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Condition: PodIdentity
    Properties:
      ClusterName: !Ref ClusterName
      Namespace: !Ref Namespace
      ServiceAccount: !Ref ServiceAccount
      RoleArn: !GetAtt ControllerRole.Arn

  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !If [DefaultNodeRoleName, !Sub "KarpenterNodeRole-${ClusterName}", !Ref NodeRoleName]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: !Sub "ec2.${AWS::URLSuffix}"}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKS_CNI_Policy
        # Session Manager is the only way onto a node that fails to join.
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonSSMManagedInstanceCore
      Policies:
        # AmazonEKS_CNI_Policy serves IPv4 clusters only.
        - PolicyName: IPv6Pods
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ec2:AssignIpv6Addresses
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*

  NodeEntry:
    Type: AWS::EKS::AccessEntry
    Condition: NodeAccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt NodeRole.Arn
      Type: !Ref NodeAccess

  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      QueueName: !Ref ClusterName
      # A warning gives two minutes, so an older one is of no use.
      MessageRetentionPeriod: 300
      SqsManagedSseEnabled: true

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A message can end a node, so only this stack's rules may send one.
          - Sid: OurRulesSend
            Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt WarningRule.Arn, !GetAtt StateRule.Arn, !GetAtt MaintenanceRule.Arn]
          - Sid: OnlyTLS
            Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt Queue.Arn
            Condition:
              Bool: {"aws:SecureTransport": "false"}

  WarningRule:
    Type: AWS::Events::Rule
    Properties:
      Description: !Sub Tells ${ClusterName} of instances that EC2 will or may take back
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Spot Instance Interruption Warning
      Targets: [{Id: queue, Arn: !GetAtt Queue.Arn}]

  StateRule:
    Type: AWS::Events::Rule
    Properties:
      Description: !Sub Tells ${ClusterName} of instances that stop or terminate
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets: [{Id: queue, Arn: !GetAtt Queue.Arn}]

  MaintenanceRule:
    Type: AWS::Events::Rule
    Properties:
      Description: !Sub Tells ${ClusterName} of scheduled maintenance
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets: [{Id: queue, Arn: !GetAtt Queue.Arn}]

Outputs:
  ControllerRoleArn:
    Description: For IRSA, the value of the service account's annotation eks.amazonaws.com/role-arn.
    Value: !GetAtt ControllerRole.Arn
  ControllerPolicyArn:
    Description: The policy, to attach to a role of your own.
    Value: !Ref ControllerPolicy
  NodeRoleName:
    Description: The value of spec.role in an EC2NodeClass.
    Value: !Ref NodeRole
  NodeRoleArn:
    Description: For a cluster without access entries, the role to map in aws-auth.
    Value: !GetAtt NodeRole.Arn
  InterruptionQueue:
    Description: The value of --interruption-queue.
    Value: !GetAtt Queue.QueueName
