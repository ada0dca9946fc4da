apiVersion: apps/v1
kind: Deployment
metadata:
  name: monitor
spec:
  # More need no set-up: they share the work through PostgreSQL.
  replicas: 1
  template:
    spec:
      automountServiceAccountToken: false
      # A Service named monitor-web would otherwise set MONITOR_WEB_PORT to tcp://...
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: monitor
          image: monitor
          envFrom:
            - secretRef:
                name: monitor
          env:
            # Named, so that a pod without it cannot fall back to SQLite.
            - name: MONITOR_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: monitor
                  key: MONITOR_DATABASE_URL
            - name: MONITOR_WEB_HOST
              value: 0.0.0.0
            # Used only if a project has the source otlp, which then needs MONITOR_OTLP_TOKEN.
            - name: MONITOR_OTLP_HOST
              value: 0.0.0.0
            - name: MONITOR_JUDGES_DIR
              value: /judges
          ports:
            - name: metrics
              containerPort: 9464
            - name: console
              containerPort: 8464
            - name: otlp-http
              containerPort: 4318
          # Migrations run before the port opens.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 10
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            # The limit covers the embedded judge. Raise the requests too if you use it.
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # The home directory, where local models are downloaded.
            - { name: data, mountPath: /data }
            - { name: rules, mountPath: /data/monitor.toml, subPath: monitor.toml, readOnly: true }
            - { name: judges, mountPath: /judges, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: data
          emptyDir: {}
        - name: rules
          configMap:
            name: monitor-rules
        - name: judges
          configMap:
            name: monitor-judges
            optional: true
        - name: tmp
          emptyDir: {}
