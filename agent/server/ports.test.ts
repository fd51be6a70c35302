import { afterEach, expect, test } from "vitest";
import { eventually } from "../../test/lab/eventually.ts";
import { freePorts } from "../../test/support/ports.ts";
import { createHost } from "../host/local-host.ts";
import { dialPorts, PortHolder } from "./ports.ts";

const holder = new PortHolder(createHost());
const other = new PortHolder(createHost());
afterEach(() => Promise.all([holder.close(), other.close()]));

async function closed(ports) {
  const endpoints = ports.map((port) => ({ address: "127.0.0.1", port }));
  return (await dialPorts(endpoints, 20_000)).map(({ port, error }) => `${port} ${error}`);
}

test("a held port answers until the next call", async () => {
  const [first, second] = await freePorts(2);
  expect(await holder.hold([first], 60)).toEqual({});
  expect(await closed([first, second])).toEqual([`${second} connection refused`]);
  await holder.hold([second], 60);
  expect(await closed([first, second])).toEqual([`${first} connection refused`]);
});

test("ports are let go when their time is up", async () => {
  const ports = await freePorts(1);
  await holder.hold(ports, 0.01);
  await eventually(async () => (await closed(ports)).length === 1);
  expect(await other.hold(ports, 60)).toEqual({});
});

test("two calls at once do not find each other's ports taken", async () => {
  const ports = await freePorts(2);
  expect(await Promise.all([holder.hold(ports, 60), holder.hold(ports, 60)])).toEqual([{}, {}]);
});

test.runIf(process.platform === "linux")("a taken port comes with the process that has it", async () => {
  const [taken, free] = await freePorts(2);
  await other.hold([taken], 60);
  expect(await holder.hold([taken, free], 60)).toEqual({ [taken]: expect.stringContaining(`(pid ${process.pid})`) });
});

test("a UDP port answers probes while it is held, and one that is taken is left out", async () => {
  const [port] = await freePorts(1);
  const endpoints = [{ address: "127.0.0.1", port }];
  expect(await holder.answer(endpoints)).toEqual([port]);
  expect(await other.answer(endpoints)).toEqual([]);
  expect(await dialPorts(endpoints, 20_000, undefined, "udp")).toEqual([]);
  await holder.close();
  expect(await dialPorts(endpoints, 20_000, undefined, "udp")).toMatchObject([{ error: "connection refused" }]);
});
