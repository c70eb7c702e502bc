apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: localhost/busybox:1
          command:
            - sh
            - -c
            - |
              trap 'sleep 2; echo stopped >>/host/ending; exit' TERM
              mkdir -p /www; echo hello >/www/index.html
              httpd -f -h /www & wait
          lifecycle:
            preStop:
              exec: {command: [sh, -c, echo preStop >>/host/ending]}
          readinessProbe:
            tcpSocket: {port: 80}
          resources:
            limits: {cpu: 500m, memory: 64Mi}
          volumeMounts: [{name: host, mountPath: /host}]
      volumes: [{name: host, hostPath: {path: /test/host, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  clusterIP: 10.43.0.80
  selector: {app: web}
  ports: [{port: 80}]
