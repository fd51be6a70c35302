# What `npm run demo` applies where it cannot boot hosts: files on three agents that are confined to folders.
apiVersion: kkctl/v1
kind: Plan
metadata:
  name: demo
spec:
  nodes:
    - {name: n1, address: 127.0.0.1, agentPort: 17451, labels: {zone: a}}
    - {name: n2, address: 127.0.0.1, agentPort: 17452, labels: {zone: a}}
    - {name: n3, address: 127.0.0.1, agentPort: 17453, labels: {zone: b}}
  files:
    - path: /etc/motd
      content: "This host is managed by kkctl.\n"
    - path: /etc/chrony/conf.d/site.conf
      content: "server ntp-a.example.test iburst\n"
      select: {labels: {zone: a}}
