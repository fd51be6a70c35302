import { randomBytes } from "node:crypto";
import { KkError } from "../../../shared/errors.ts";
import type { K3sEnter } from "../../../shared/gen/kkctl/v1/k3s_steps_pb.ts";
import {
  K3S_AGENT_TOKEN_FILE,
  K3S_AGENT_UNIT,
  K3S_DATA,
  K3S_ENTRY_FILE,
  K3S_RECORDS,
  K3S_SERVER_UNIT,
  K3S_TOKEN_FILE,
} from "../../../shared/k3s.ts";
import { flushDisks } from "../../host/flush.ts";
import { required } from "../required.ts";
import type { ActContext, Action } from "../resource.ts";
import { systemctl } from "../service/systemd.ts";
import { TOKENS } from "./invite.ts";
import { clearNode } from "./reset.ts";
import { readState, writeState } from "./state.ts";

export const k3sEnter: Action<K3sEnter> = {
  async guard({ first }, { host }) {
    const state = await readState(host);
    if (state === "foreign") {
      const message = `the host has the data of another k3s cluster in ${K3S_DATA}`;
      throw new KkError({ code: "change-refused", message, remedy: "Run k3s's uninstall script there." });
    }
    return state === "joined" ? undefined : { summary: first ? "start a k3s cluster" : "join the k3s cluster" };
  },

  async run(spec, context) {
    const { host } = context;
    if ((await readState(host)) === "entering") {
      context.log("clearing an attempt that stopped half-way");
      await clearNode(required(spec.reset, "what to reset"), context);
    }
    await host.makePrivateFolder(K3S_RECORDS);
    await writeState(host, "entering");
    await writeTokens(spec, context);
    await host.write(K3S_ENTRY_FILE, spec.config, { mode: 0o600 });
    const unit = spec.server ? K3S_SERVER_UNIT : K3S_AGENT_UNIT;
    try {
      await systemctl("start", unit, context, spec.timeoutSeconds * 1000);
    } catch (caught) {
      // An agent would go on trying, and join at a time when nobody expects it. A server may count towards the quorum.
      if (!spec.server) await host.tryRun(["systemctl", "stop", "--no-block", unit]);
      throw caught;
    }
    await flushDisks(host);
    await writeState(host, "joined");
  },
};

async function writeTokens({ server, first }: K3sEnter, { host, inputs }: ActContext): Promise<void> {
  const write = (path: string, name: string): Promise<void> => {
    const token = first ? randomBytes(32).toString("hex") : required(inputs[name], "a token");
    return host.write(path, `${token}\n`, { mode: 0o600 });
  };
  await write(K3S_TOKEN_FILE, TOKENS.own);
  if (server) await write(K3S_AGENT_TOKEN_FILE, TOKENS.ofAgents);
}
