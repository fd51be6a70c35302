import { expect, it } from "vitest";
import { parseSettings, settle } from "./json-settings.ts";

const insecure = (...value) => ({ path: ["insecure-registries"], value, displaces: () => false });

it("gives a key its former value back, and leaves one that the file had already", () => {
  const own = { debug: true, "log-opts": { "max-size": "1m" } };
  const wanted = [
    { path: ["debug"], value: true },
    { path: ["log-opts", "max-size"], value: "5m" },
    { path: ["log-opts", "max-file"], value: "3" },
  ];
  const { settings, claims } = settle(own, wanted, []);
  expect(settings).toEqual({ debug: true, "log-opts": { "max-size": "5m", "max-file": "3" } });
  expect(settle(settings, [], JSON.parse(JSON.stringify(claims))).settings).toEqual(own);
});

it("leaves a value that someone has changed since", () => {
  const { claims } = settle({}, [{ path: ["mtu"], value: 1400 }], []);
  expect(settle({ mtu: 9000 }, [], claims).settings).toEqual({ mtu: 9000 });
});

it("shares a list with items that came before and after, and does not reorder it", () => {
  const { claims } = settle({ "insecure-registries": ["before"] }, [insecure("ours")], []);
  const edited = { "insecure-registries": ["before", "ours", "after"] };
  expect(settle(edited, [insecure("ours")], claims).settings).toEqual(edited);
  expect(settle(edited, [], claims).settings).toEqual({ "insecure-registries": ["before", "after"] });
});

it("puts back an item that its own displaced", () => {
  const own = { "exec-opts": ["native.cgroupdriver=cgroupfs"] };
  const wanted = { path: ["exec-opts"], value: ["native.cgroupdriver=systemd"], displaces: () => true };
  const { settings, claims } = settle(own, [wanted], []);
  expect(settings).toEqual({ "exec-opts": wanted.value });
  expect(settle(settings, [], claims).settings).toEqual(own);
});

it.each([undefined, "", " \n", "\uFEFF{\r\n}\r\n"])("takes %j for a file with no settings", (text) =>
  expect(parseSettings(text, "daemon.json")).toEqual({}),
);

it("names the line of a mistake, and quotes nothing", () => {
  const parsing = () => parseSettings('{\n"auth": "hunter2",\n}', "config.json");
  expect(parsing).toThrow(/^config.json is not a JSON object: see line 3$/);
  expect(() => parseSettings("[]", "config.json")).toThrow("another kind of value");
});
