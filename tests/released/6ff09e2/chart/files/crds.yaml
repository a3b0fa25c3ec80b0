---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usercredentials.kube-approver.io
spec:
  group: kube-approver.io
  names:
    kind: UserCredential
    plural: usercredentials
    singular: usercredential
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.notAfter
      name: Expires
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps a kubeconfig for one person fresh in a Secret. Deleting it does not
          revoke the certificate.
        properties:
          spec:
            description: Whose kubeconfig to keep, and where.
            properties:
              groups:
                default: []
                description: The user's groups.
                items:
                  type: string
                type: array
              secretName:
                description: The Secret to keep the kubeconfig in, under the key `config`.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              ttl:
                description: The lifetime to ask for, such as 8h. The default is the most that is allowed.
                nullable: true
                type: string
              user:
                description: The username.
                type: string
            required:
            - secretName
            - user
            type: object
          status:
            description: The state of the stored credential.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready is true while the Secret has what the spec asks for.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              notAfter:
                description: When the stored certificate expires.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: UserCredential
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: enrollments.kube-approver.io
spec:
  group: kube-approver.io
  names:
    kind: Enrollment
    plural: enrollments
    singular: enrollment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.protocol
      name: Protocol
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.notAfter
      name: Expires
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Gets a client certificate from an outside CA with a one-time token, and keeps
          it renewed in a Secret.
        properties:
          spec:
            description: Which CA to enroll with, and where to keep the certificate.
            properties:
              allowedHosts:
                default: []
                description: Hosts other than that of the url to which the server may send us.
                items:
                  type: string
                type: array
              caBundle:
                description: >-
                  PEM certificates that the server's must chain to. The default is the system's
                  roots.
                nullable: true
                type: string
              protocol:
                description: What the CA speaks.
                enum:
                - connector
                - est
                type: string
              secretName:
                description: The kubernetes.io/tls Secret to keep tls.crt, tls.key and ca.crt in.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              subject:
                description: For est, the subject to ask for, such as O=Acme,CN=prod.
                nullable: true
                type: string
              tokenSecretRef:
                description: The one-time token, in a Secret of this namespace.
                properties:
                  key:
                    description: The key. The default is `token`.
                    nullable: true
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              url:
                description: >-
                  For connector, the signing request info URL without its token. For est, the
                  server.
                type: string
              username:
                description: For est, the username that goes with the token.
                nullable: true
                type: string
            required:
            - protocol
            - secretName
            - tokenSecretRef
            - url
            type: object
          status:
            description: The state of the stored certificate.
            nullable: true
            properties:
              conditions:
                default: []
                description: >-
                  Ready is true while there is a valid certificate and the last exchange with the
                  CA worked.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              establishedAt:
                description: When the first certificate was stored.
                format: date-time
                nullable: true
                type: string
              lastSync:
                description: When the CA last answered.
                format: date-time
                nullable: true
                type: string
              managementUrl:
                description: Where the CA is asked about this enrollment.
                nullable: true
                type: string
              notAfter:
                description: When it expires.
                format: date-time
                nullable: true
                type: string
              notBefore:
                description: When the stored certificate became valid.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Enrollment
        type: object
    served: true
    storage: true
    subresources:
      status: {}
