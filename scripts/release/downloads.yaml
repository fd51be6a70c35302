# Where `npm run release` gets Node.js and nats-server: from their publishers. To change that, give --plan another
# plan, with `downloads`, `proxy` or `agent.runtime`.
metadata:
  name: release
spec: {}
