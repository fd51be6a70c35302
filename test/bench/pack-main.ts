// One process that holds many servers, each with its own port and certificate. Its parent calls these by message.
import { subscribe } from "node:diagnostics_channel";
import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { createHost } from "../../agent/host/local-host.ts";
import { startAgent } from "../../agent/server/agent.ts";
import { acceptCertificate, requestCertificate } from "../../agent/server/identity.ts";

const arrivals = [];
subscribe("net.server.socket", () => arrivals.push(Date.now()));

const handlers = {
  request: (root) => requestCertificate(createHost(root)),
  async startAgent(root, enrolment) {
    await acceptCertificate(createHost(root), enrolment, { takeOver: false });
    return (await startAgent({ root, listen: "127.0.0.1", port: 0 })).port;
  },
  /** grpc-js and nothing of kkctl. */
  startEcho({ caPem, certificatePem, keyPem }) {
    const server = new grpc.Server({ "grpc.enable_channelz": 0 });
    const same = (bytes) => bytes;
    server.register("/bench/Echo", (call, respond) => respond(null, call.request), same, same, "unary");
    const identity = { cert_chain: Buffer.from(certificatePem), private_key: Buffer.from(keyPem) };
    const credentials = grpc.ServerCredentials.createSsl(Buffer.from(caPem), [identity], true);
    return promisify(server.bindAsync.bind(server))("127.0.0.1:0", credentials);
  },
  /** When each connection since the last call was accepted. */
  arrivals: () => arrivals.splice(0),
};

process.on("message", async ({ id, name, args }) => process.send({ id, value: await handlers[name](...args) }));
process.on("disconnect", () => process.exit());
