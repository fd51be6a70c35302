import { join } from "node:path";
import { execa } from "execa";
import fc from "fast-check";
import { beforeAll, expect, it } from "vitest";
import { stringify } from "yaml";
import { Variables } from "../../installers/ansible/variables.ts";
import { varsFilesOf } from "../../installers/ansible/vars-files.ts";
import { definitionsIn, readDocument } from "../../installers/ansible/yaml.ts";
import { readArgument } from "../../supply/plan-files/files.ts";
import { inventoryIn, readFolder } from "../../supply/plan-files/other-installers.ts";
import { folderWith } from "../import/other-installers.ts";
import { installTools } from "../lab/machine.ts";

const HOSTS = ["a", "b.example.test", "n[1:3]", "n2", "p[08:11]x", "s[1:7:3]", "l[a:c]-[0:1]", "q:2222", "n[2:4]:23"];
const GROUPS = ["g", "kube-node", "kube_node", "Z", "etcd"];
const INI_VALUES = [
  ...["1", "007", "1.5", "10.0.0.1", "True", "true", "None", "''", "x=y", "a#b", "a # b", "22 # b", `'a b'`, `"a # b"`],
  ...[`"'5'"`, `"['a', 2]"`, `'{"k": "v", "l": [True]}'`, `['a']`, "[a]", String.raw`a\ b`, String.raw`"a\"b"`],
  ...[String.raw`'C:\dir'`, `a"b c"d`, `"-o A=b"`, "~/k", "é"],
];

const variables = fc.array(fc.tuple(fc.constantFrom("u", "v", "w"), fc.constantFrom(...INI_VALUES)), { maxLength: 2 });
const group = fc.record({
  hosts: fc.array(fc.tuple(fc.constantFrom(...HOSTS), variables), { maxLength: 2 }),
  children: fc.subarray([1, 2, 3, 4]),
  vars: variables,
  priority: fc.constantFrom(0, 0, 0, 5),
});
const varsFile = fc.tuple(
  fc.constantFrom(...GROUPS.map((name) => `group_vars/@${name}`), "host_vars/@a", "host_vars/@n2"),
  fc.constantFrom(".yml", ".yaml", ".json", "/b.yml", "/a", "/sub/c.yaml", "/d.txt", "/.e.yml", "/f.yml~"),
  fc.constantFrom("u", "v", "w"),
);
/** Many small inventories go into one file, each with a prefix for its names, as Ansible is slow to start. */
const CASES = fc.sample(
  fc.record({ groups: fc.tuple(...GROUPS.map(() => group)), files: fc.array(varsFile, { maxLength: 5 }) }),
  { seed: 1, numRuns: 60 },
);

const GROUP_LIST = CASES.flatMap(({ groups }, index) =>
  groups.map(({ hosts, children, vars, priority }, at) => ({
    name: `c${index}${GROUPS[at]}`,
    hosts: hosts.map(([name, own]) => [`c${index}${name}`, own]),
    children: children.filter((child) => child > at).map((child) => `c${index}${GROUPS[child]}`),
    vars: [...vars, ...(priority ? [["ansible_group_priority", priority]] : [])],
  })),
);
const VARS_FILES = {
  "group_vars/all.yml": "w: of all\nx: 1\nx: [twice]\n",
  ...Object.fromEntries(
    CASES.flatMap(({ files }, index) =>
      files.map(([owner, ending, name]) => [
        owner.replace("@", `c${index}`) + ending,
        JSON.stringify({ [name]: owner + ending }),
      ]),
    ),
  ),
};

const pairs = (list) => list.map((pair) => pair.join("="));
const INI = [
  "lone u=1\n; a comment\n[all:vars]\nu = of all\n",
  ...GROUP_LIST.flatMap(({ name, hosts, children, vars }) => [
    ...[`[${name}:vars]`, ...pairs(vars), `[${name}:children] # why`, ...children],
    ...[`[${name}]`, ...hosts.map(([host, own]) => `  ${[host, ...pairs(own)].join("\t ")}`)],
  ]),
].join("\n");
const YAML = stringify({
  all: { hosts: { lone: { u: 1 } }, vars: { u: "of all" } },
  ...Object.fromEntries(
    GROUP_LIST.map(({ name, hosts, children, vars }) => [
      name,
      {
        hosts: Object.fromEntries(hosts.map(([host, own]) => [host, Object.fromEntries(own)])),
        children: Object.fromEntries(children.map((child) => [child, null])),
        vars: Object.fromEntries(vars),
      },
    ]),
  ),
});

const plain = (tree) =>
  tree.kind === "scalar"
    ? tree.value
    : tree.kind === "list"
      ? tree.items.map(plain)
      : Object.fromEntries([...tree.entries].map(([key, { value }]) => [key, plain(value)]));

async function ours(folder, file) {
  const inventory = inventoryIn(await readArgument(join(folder, file)));
  const read = async (name, owners) => {
    const files = await readFolder(join(folder, name));
    const of = ({ file, bytes }) => definitionsIn(readDocument(bytes, file), file);
    return new Map(["all", ...owners.keys()].map((owner) => [owner, varsFilesOf(files, owner).flatMap(of)]));
  };
  const [groupVars, hostVars] = [await read("group_vars", inventory.groups), await read("host_vars", inventory.hosts)];
  const found = new Variables(inventory, { defaults: new Map(), groupVars, hostVars, extraVars: [] });
  const valuesOf = (host) =>
    Object.fromEntries(
      [...found.of(host)]
        .filter(([name]) => name !== "ansible_group_priority")
        .map(([name, definition]) => [name, plain(found.valueOf(host, definition))]),
    );
  return { inventory, values: Object.fromEntries([...inventory.hosts].map(([name, host]) => [name, valuesOf(host)])) };
}

async function ansible(folder, program, ...args) {
  const env = { ANSIBLE_HOME: folder, ANSIBLE_STDOUT_CALLBACK: "oneline", LC_ALL: "C.UTF-8" };
  return (await execa(program, args, { cwd: folder, env, stdin: "ignore" })).stdout;
}

beforeAll(() => installTools({ "ansible-inventory": "ansible-core" }));

it.each([
  ["hosts.ini", INI],
  ["hosts.yaml", YAML],
])("reads %s, with its folders of variables, as ansible-inventory does", async (file, text) => {
  const folder = await folderWith({ [file]: text, ...VARS_FILES });
  const { _meta, ...groups } = JSON.parse(await ansible(folder, "ansible-inventory", "-i", file, "--list"));
  const { inventory, values } = await ours(folder, file);
  expect(Object.keys(values).length).toBeGreaterThan(300);
  expect(values).toEqual(_meta.hostvars);
  for (const { name } of GROUP_LIST) {
    const hosts = [...inventory.group(name).hosts].map((host) => host.name);
    expect(hosts.sort(), name).toEqual((groups[name]?.hosts ?? []).sort());
  }
});

it("fills in references, and orders a group's hosts, as Ansible does", async () => {
  const templates = {
    text: "{{ domain }}:{{port}}/{{ inventory_hostname_short }}",
    whole: "{{ list }}",
    keys: "{{ map.a['b'] }} {{ list[1] }} {{ flag }}",
    first: "{{ hostvars[groups['etcd'][0]].ip }} {{ groups.etcd | first }}",
    order: "{{ groups['etcd'] }}",
    filters: "{{ domain | default('other') | lower }}",
  };
  const names = [...Object.keys(templates), "unsafe"];
  const debug = { msg: Object.fromEntries(names.map((name) => [name, `{{ ${name} }}`])) };
  const given = { ...templates, domain: "Ex.test", port: 80, list: ["a", "b"], map: { a: { b: 1 } }, flag: true };
  const folder = await folderWith({
    hosts: "[etcd:children]\nz\ny\n[y]\nh1.test ip=192.0.2.1\n[z:children]\nx\n[x]\nh3\n[z]\nh2 ip=192.0.2.2\nh0\n",
    "group_vars/all.yml": `${stringify(given)}unsafe: !unsafe '{{ x }}'\n`,
    "play.yaml": stringify([{ hosts: "h1.test", connection: "local", gather_facts: false, tasks: [{ debug }] }]),
  });
  const printed = await ansible(folder, "ansible-playbook", "-i", "hosts", "play.yaml");
  const { msg } = JSON.parse(/\{.*\}/s.exec(printed)[0]);
  expect(Object.keys(msg)).toHaveLength(names.length);
  expect((await ours(folder, "hosts")).values["h1.test"]).toMatchObject(msg);
});
