import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { create } from "@bufbuild/protobuf";
import { createHost } from "../../agent/host/local-host.ts";
import { acceptCertificate, requestCertificate } from "../../agent/server/identity.ts";
import { KkError } from "../../shared/errors.ts";
import { AgentService } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { StepSchema } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { createClient } from "../../shared/grpc/client.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import { signRequest } from "../../shared/tls/issue.ts";

export const AGENT_BUNDLE = fileURLToPath(new URL("../../dist/kk-agent.mjs", import.meta.url));

/** Gives the agent that will run with `--root root` an identity. */
export async function enrolFolder(root, authority, name = "node-1") {
  const host = createHost(root);
  const certificatePem = await signRequest(
    authority,
    await requestCertificate(host),
    { role: "node", name },
    { label: name },
  );
  await acceptCertificate(host, { certificatePem, caPem: authority.certificatePem }, { takeOver: false });
}

/** The built agent as a process, on a port of loopback. */
export async function spawnAgent(root) {
  const child = spawn(process.execPath, [AGENT_BUNDLE, "--root", root, "--listen", "127.0.0.1:0"], {
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "exit");
  const log = [];
  const port = await new Promise((resolve, reject) => {
    createInterface({ input: child.stderr }).on("line", (line) => {
      log.push(line);
      if (line.includes('"listening"')) resolve(JSON.parse(line).port);
    });
    child.once("close", () => reject(new Error(log.join("\n"))));
  });
  const stop = (signal = "SIGTERM") => child.kill(signal) && exited;
  return { port, pid: child.pid, log, stop };
}

export function clientOn(channel) {
  const explain = ({ details }) => new KkError({ code: "unreachable", message: details, remedy: "" });
  const client = createClient(AgentService, channel, explain);
  let tasks = 0;
  /** Follows a task to its result, which gets the progress as `progress`. */
  const run = async (steps, { id = `task-${Date.now()}-${++tasks}`, epoch = 1n, run = "run", ...rest } = {}) => {
    const progress = [];
    for await (const { event } of client.runTask({ header: { id, run, epoch }, steps, ...rest })) {
      if (event.case === "progress") progress.push(event.value);
      if (event.case === "result") return { ...event.value, progress };
    }
    throw new Error("the stream ended with no result");
  };
  return { ...client, run, close: () => channel.close() };
}

/** A client with a connection of its own. */
export function connectAgent(port, credentials) {
  return clientOn(openChannel(`127.0.0.1:${port}`, credentials, { role: "node" }));
}

export const step = (id, kind, value, rest = {}) => create(StepSchema, { id, kind: { case: kind, value }, ...rest });

export const fileStep = (path, content, fields = {}, rest = {}) => {
  const body =
    typeof content === "string" ? { case: "content", value: Buffer.from(content) } : { case: "blob", value: content };
  return step(`file:${path}`, "file", { path, body, ...fields }, rest);
};
export const blockStep = (path, content, marker = "kkctl") =>
  step(`block:${path}#${marker}`, "block", { path, marker, content });
export const releaseStep = ({ id }) => step(id, "release", {});
export const revertStep = (...taskIds) => step("revert", "revert", { taskIds });
