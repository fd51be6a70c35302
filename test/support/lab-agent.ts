import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import { AgentService } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { StepSchema } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { createClient } from "../../shared/grpc/client.ts";
import { AGENT_PORT } from "../../shared/product.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import { createAuthority, issueCredentials, signRequest } from "../../shared/tls/issue.ts";
import { eventually, type Host, type Lab } from "../lab/index.ts";

type Steps = MessageInitShape<typeof StepSchema>[];
export type LabAgent = Awaited<ReturnType<typeof startLabAgent>>;

const AGENT = "/opt/kkctl/bin/kk-agent";
const inCheckout = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** Runs the built agent on a lab host under its own unit, and talks to it as its coordinator would. */
export async function startLabAgent(lab: Lab, host: Host) {
  await Promise.all([
    // The lab has no DNS, and tools that look their own host up would wait for it.
    host.exec(`echo ${host.address} ${host.name} >>/etc/hosts`),
    host.copyIn(process.execPath, "/opt/kkctl/node"),
    host.copyIn(inCheckout("dist/kk-agent.mjs"), "/opt/kkctl/kk-agent.mjs"),
    host.copyIn(inCheckout("deploy/kk-agent.service"), "/etc/systemd/system/kk-agent.service"),
    host.writeFile(AGENT, '#!/bin/sh\nexec /opt/kkctl/node /opt/kkctl/kk-agent.mjs "$@"\n', 0o755),
  ]);
  const authority = await createAuthority("lab CA");
  const identity = { role: "node", name: host.name } as const;
  const certificate = await signRequest(authority, await host.output([AGENT, "request"]), identity);
  await host.exec([AGENT, "enrol"], { input: `${certificate}\n${authority.certificatePem}` });
  await host.exec(["systemctl", "enable", "--now", "kk-agent"]);

  const { port } = await lab.forward(host.address, AGENT_PORT);
  const credentials = await issueCredentials(authority, { role: "coordinator", name: "lab" });
  const channel = openChannel(`127.0.0.1:${port}`, credentials, identity, {
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 200,
  });
  const client = createClient(
    AgentService,
    channel,
    ({ message }) => new KkError({ code: "unreachable", message, remedy: "See the agent's journal." }),
  );
  const ready = () =>
    eventually(() => client.getFacts({}), { timeout: 60_000 }).catch(async (cause) => {
      throw new Error(`the agent does not answer:\n${await host.output("journalctl -u kk-agent -n 20")}`, { cause });
    });
  await ready();

  /** Runs steps as one task. `onLog` gets each line of the log as it comes. */
  async function run(steps: Steps, onLog = (_line: string): unknown => undefined) {
    const id = randomUUID();
    const log: string[] = [];
    for await (const { event } of client.runTask({ header: { id, run: id, epoch: 1n }, steps })) {
      if (event.case === "result") {
        return { id, log, failure: event.value.failure, changes: event.value.changes.map(({ summary }) => summary) };
      }
      if (event.case !== "progress" || event.value.kind.case !== "log") continue;
      log.push(event.value.kind.value);
      await onLog(event.value.kind.value);
    }
    throw new Error("the task gave no result");
  }

  /** As `run`, for steps that must succeed. */
  async function apply(steps: Steps, onLog?: (line: string) => unknown) {
    const result = await run(steps, onLog);
    if (result.failure) throw new KkError([result.failure]);
    return result;
  }

  return {
    port,
    credentials,
    client,
    ready,
    run,
    apply,
    revert: ({ id }: { id: string }) => apply([{ id: "revert", kind: { case: "revert", value: { taskIds: [id] } } }]),
    release: ({ id }: { id: string }, purge = false) => run([{ id, kind: { case: "release", value: { purge } } }]),
    async diff(steps: Steps) {
      const { changes, problems } = await client.inspect({ steps });
      return [...changes.map(({ summary }) => summary), ...problems.map(({ message }) => message)];
    },
    close: () => channel.close(),
  };
}
