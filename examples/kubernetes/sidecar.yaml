# The bridge as a sidecar of your app. Staff reach the same replicas with their own tokens, through the Service.
# Set the two images, the issuer and the URLs, make the Secret (see ../README.md), then: kubectl apply -f sidecar.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: toolbridge
data:
  toolbridge.json: |
    {
      "mcpServers": {
        "calc": { "command": "toolbridge-tools", "args": ["calc"] }
      },
      "keys": {
        "app": { "key": "${APP_KEY}", "doors": ["chat"], "limits": { "requests_per_minute": 600 } }
      },
      "auth": { "issuer": "https://sso.example", "audience": "toolbridge", "client_id": "toolbridge-console" },
      "groups": {
        "staff": { "tools": ["calc__*"], "user_limits": { "tokens_per_day": 2000000 } },
        "platform": { "tools": ["*"], "admin": true }
      },
      "http": { "public_url": "https://tools.example" },
      "store": "${STORE_URL}"
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: { app: app }
  template:
    metadata:
      labels: { app: app }
    spec:
      # Longer than your app's own stop and http.drain_timeout_s together, so that requests in flight finish.
      terminationGracePeriodSeconds: 70
      # The bridge starts MCP servers, which have no business with the cluster's API.
      automountServiceAccountToken: false
      # A Service named toolbridge would otherwise set TOOLBRIDGE_PORT and the like.
      enableServiceLinks: false
      initContainers:
        # With restartPolicy Always, it starts before the app and stops after it.
        - name: toolbridge
          restartPolicy: Always
          image: registry.example/toolbridge:latest
          args: [toolbridge, serve, --host, 0.0.0.0]
          ports:
            - { name: toolbridge, containerPort: 8765 }
          envFrom:
            - secretRef: { name: toolbridge }
          volumeMounts:
            # Without subPath, a changed ConfigMap reaches the running bridge.
            - { name: config, mountPath: /config, readOnly: true }
            - { name: state, mountPath: /state }
            - { name: tmp, mountPath: /tmp }
          startupProbe:
            httpGet: { path: /readyz, port: 8765 }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: 8765 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      containers:
        - name: app
          image: registry.example/app:latest
          env:
            - { name: OPENAI_BASE_URL, value: "http://127.0.0.1:8765/v1" }
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: { name: toolbridge, key: APP_KEY }
      volumes:
        - name: config
          configMap: { name: toolbridge }
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: toolbridge
spec:
  selector: { app: app }
  # An MCP session lives in one replica. An Ingress in front needs its own affinity.
  sessionAffinity: ClientIP
  ports:
    - { port: 80, targetPort: 8765 }
