import { setImmediate as turn } from "node:timers/promises";
import { expect, test } from "vitest";
import { ExecState } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { ConnectionFailed } from "../agents/connection-failed.ts";
import { reconnectingClient } from "../agents/reconnecting-client.ts";
import { runEverywhere } from "./exec.ts";

const run = (agents, parallel) =>
  runEverywhere(
    {
      request: { argv: ["true"], timeoutSeconds: 1, parallel },
      record: {},
      agents: new Map(agents.map((agent, index) => [`n${index}`, agent])),
      redact: (text) => text,
      signal: new AbortController().signal,
    },
    () => {},
  );

test("a thousand nodes take turns, and share one allowance of output", async () => {
  let [running, most, allowed] = [0, 0, 0];
  const agent = {
    getFacts: async () => ({}),
    async runProgram({ mostOutputBytes }) {
      allowed += mostOutputBytes;
      most = Math.max(most, ++running);
      await turn();
      running -= 1;
      return { result: { state: ExecState.EXITED, exitCode: 0 } };
    },
  };
  expect(await run(Array(1000).fill(agent), 50)).toHaveLength(1000);
  expect(most).toBe(50);
  expect(allowed / 2 ** 20).toBeCloseTo(32);
});

test("a stale connection is dialled again before the program is sent, and never after", async () => {
  const calls = [];
  const failsOnce = (name) => async () => {
    if (calls.push(name) === calls.indexOf(name) + 1)
      throw new ConnectionFailed({ name: "n0", host: "n0", port: 1 }, "reset");
    return {};
  };
  const client = { getFacts: failsOnce("getFacts"), runProgram: failsOnce("runProgram") };
  const agent = reconnectingClient({
    inTurn: (work) => work(),
    connect: async () => ({ client, wasOpen: true }),
    explain: async (same) => same,
  });
  expect(await run([agent], 1)).toMatchObject([{ state: ExecState.UNSPECIFIED }]);
  expect(calls).toEqual(["getFacts", "getFacts", "runProgram"]);
});
