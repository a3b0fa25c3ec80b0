apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeidentities.kube-approver.io
spec:
  group: kube-approver.io
  scope: Cluster
  names: {kind: NodeIdentity, plural: nodeidentities, singular: nodeidentity}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Group, type: string, jsonPath: .spec.group}
        - {name: Proof, type: string, jsonPath: .spec.proof}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Expires, type: string, jsonPath: .spec.expires}
        - {name: Revoked, type: string, jsonPath: .spec.revoked}
      schema:
        openAPIV3Schema:
          description: The certificates of one machine. It is named by the machine's id, and kube-approver writes it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              # It is always written whole, and so needs no list of each field's owner.
              x-kubernetes-map-type: atomic
              required: [node, joined, recordingSince]
              properties:
                node: {type: string, description: Its node name.}
                account: {type: string}
                region: {type: string}
                group: {type: string}
                proof: {type: string, description: The kind of proof that it showed to join.}
                requester: {type: string, description: The username that it asked as.}
                allowedBy: {type: string, description: The part of the policy that admitted it.}
                joined: {type: string, format: date-time, description: When it was put on record under that name.}
                recordingSince: {type: string, format: date-time, description: When recording began in this cluster.}
                expires: {type: string, format: date-time, description: When its last client certificate expires.}
                retired: {type: string, format: date-time, description: Since when its name has not been its own.}
                revoked: {type: string, format: date-time, description: When it was revoked.}
                certificates:
                  type: array
                  description: Of a client certificate that was only seen in use, just sha256 is known.
                  items:
                    type: object
                    required: [sha256]
                    properties:
                      sha256: {type: string, description: The SHA-256 of its DER in hex.}
                      kind: {type: string, enum: [bootstrap, renewal, serving]}
                      csr: {type: string}
                      serial: {type: string}
                      notBefore: {type: string, format: date-time}
                      notAfter: {type: string, format: date-time}
                      sans: {type: array, items: {type: string}, description: The first eight.}
                      approvedBy: {type: string, description: By the approval's own words.}
                awaited:
                  type: array
                  description: The approvals whose certificates have not been seen.
                  items:
                    type: object
                    required: [kind, csr, uid, approved]
                    properties:
                      kind: {type: string, enum: [bootstrap, renewal, serving]}
                      csr: {type: string}
                      uid: {type: string}
                      approved: {type: string, format: date-time}
