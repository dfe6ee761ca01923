apiVersion: apps/v1
kind: Deployment
metadata: {name: cellgate, namespace: cellgate}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: cellgate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cellgate}
    spec:
      serviceAccountName: cellgate
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cellgate}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: cellgate
          command: [cellgate, serve]
          args:
            - --runtime=kubernetes
            - --config=/etc/cellgate/config/cellgate.ini
            - --token-file=/etc/cellgate/secret/token
            - --state-dir=/state
            - --listen=0.0.0.0:8888
            - --replica-address=$(POD_IP)
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: http, containerPort: 8888}
            - {name: replicas, containerPort: 8889}
          # Every replica gives the leader's answer, and holds its clients during a take-over.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 6
          # A leader that stalls stops renewing the Lease, and so ends by itself.
          livenessProbe:
            tcpSocket: {port: http}
            failureThreshold: 6
          # The Service needs a moment to stop sending new connections here.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: config, mountPath: /etc/cellgate/config, readOnly: true}
            - {name: secret, mountPath: /etc/cellgate/secret, readOnly: true}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: cellgate-state}
        - name: config
          configMap: {name: cellgate}
        - name: secret
          secret: {secretName: cellgate-token}
---
# The audit log and the sessions' histories. Only the leader opens them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cellgate-state, namespace: cellgate}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata: {name: cellgate, namespace: cellgate}
spec:
  selector: {app.kubernetes.io/name: cellgate}
  ports:
    - {name: http, port: 8888, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: cellgate, namespace: cellgate}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: cellgate}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: cellgate, namespace: cellgate}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: cellgate}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8888}]
    - ports: [{port: 8889}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: cellgate}
