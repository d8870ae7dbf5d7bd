# A job that reads a release through a native sidecar (Kubernetes 1.29 or later).
# Untried: no cluster has run this. The same arrangement is tested under Podman.
apiVersion: batch/v1
kind: Job
metadata:
  name: cook-assets
spec:
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: bundlefs
          image: bundlefs # built from packaging/Containerfile
          restartPolicy: Always
          env:
            - {name: BUNDLEFS_SOURCES, value: "https://assets.example/game/release.json"}
            - {name: BUNDLEFS_MOUNTPOINT, value: /shared/assets}
            - {name: BUNDLEFS_OPTIONS, value: disk-quota=50G}
          securityContext:
            privileged: true # Bidirectional propagation requires it
          resources:
            limits: {memory: 512Mi} # the block cache takes at most a quarter
          startupProbe:
            exec: {command: [bundlefs, status, /shared/assets]}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            exec: {command: [bundlefs, status, /shared/assets]}
            timeoutSeconds: 5
          volumeMounts:
            - {name: shared, mountPath: /shared, mountPropagation: Bidirectional}
            - {name: node-cache, mountPath: /cache}
      containers:
        - name: cook
          image: debian:bookworm-slim
          command: [ls, -R, /shared/assets]
          volumeMounts:
            # The parent of the mount point, so that a restarted sidecar's new mount shows here too.
            - {name: shared, mountPath: /shared, mountPropagation: HostToContainer}
      volumes:
        - {name: shared, emptyDir: {}}
        # Pods on one node download each block once between them.
        - {name: node-cache, hostPath: {path: /var/cache/bundlefs-node, type: DirectoryOrCreate}}
