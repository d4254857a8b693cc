apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0  # a stopped agent is not started again
  template:
    metadata:
      labels:
        app.kubernetes.io/name: turnwatch
      annotations:
        turnwatch/task: fix-the-failing-tests  # outcomes are reported by this name
    spec:
      restartPolicy: Never
      shareProcessNamespace: true
      automountServiceAccountToken: false
      # A Service called turnwatch would otherwise set TURNWATCH_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90  # to read on, report (20 s), alert (10 s) and export
      securityContext:
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        - name: turnwatch
          image: turnwatch
          restartPolicy: Always  # a native sidecar: it starts first, and ends last
          args: [watch, /transcripts, --enforce, --container-user, "1000"]
          env:
            - {name: TURNWATCH_POLICY, value: /policy/policy.toml}
            - {name: TURNWATCH_STATE, value: /state/turnwatch}
            # For probes and metrics. Outside the pod, all else needs a token.
            - {name: TURNWATCH_LISTEN, value: "0.0.0.0:9747"}
            - {name: TURNWATCH_KEY_FILE, value: /key/signing.key}
            - {name: TMPDIR, value: /state}
            - name: TURNWATCH_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: TURNWATCH_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: TURNWATCH_JOB
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
            - name: TURNWATCH_TASK
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['turnwatch/task']"}}
          envFrom:
            # TURNWATCH_TOKEN, TURNWATCH_WEBHOOK, TURNWATCH_WEBHOOK_SECRET, TURNWATCH_EXPORT,
            # and TURNWATCH_POST_TOKEN if other pods post here
            - secretRef: {name: turnwatch}
          ports:
            - {name: turnwatch, containerPort: 9747}
          startupProbe:
            httpGet: {path: /healthz, port: turnwatch}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: turnwatch}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 20m, memory: 96Mi}
            limits: {cpu: 500m, memory: 256Mi}
          securityContext:
            # Kubernetes gives added capabilities to user 0 only. It has these two and no others.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - KILL  # to stop another user's process
                - DAC_OVERRIDE  # to read transcripts of mode 0600; their mount is read-only
          volumeMounts:
            - {name: transcripts, mountPath: /transcripts, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: policy, mountPath: /policy, readOnly: true}
            - {name: key, mountPath: /key, readOnly: true}

      containers:
        - name: agent
          image: agent
          command: [claude, --print, "Fix the failing tests."]
          env:
            - {name: CLAUDE_CONFIG_DIR, value: /transcripts}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: transcripts, mountPath: /transcripts}

      volumes:
        - {name: transcripts, emptyDir: {}}
        - {name: state, emptyDir: {sizeLimit: 1Gi}}
        - {name: policy, configMap: {name: turnwatch-policy}}
        - {name: key, secret: {secretName: turnwatch-key, defaultMode: 256}}  # 0400
