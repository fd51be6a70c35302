import type { ScalarTag } from "yaml";
import { refusal, sourceAt, suggest } from "../../plan/mistakes.ts";
import { type Entry, isNull, type Tree, treeOf } from "../../plan/read/tree.ts";
import { readYaml } from "../../plan/read/yaml.ts";
import { KkError } from "../../shared/errors.ts";
import { type Definition, type Group, Inventory } from "./inventory.ts";

const TAGS: ScalarTag[] = [
  { tag: "!vault", resolve: (text) => text },
  // Jinja's own way to say that a text is no template.
  { tag: "!unsafe", resolve: (text) => `{% raw %}${text}{% endraw %}` },
];

/** Whether a value or a whole file is encrypted by Ansible Vault. */
export function isVault(text: string): boolean {
  return text.trimStart().startsWith("$ANSIBLE_VAULT;");
}

/** The one document of a YAML or JSON file, as Ansible reads it: of a key that is repeated, the last counts. */
export function readDocument(bytes: Uint8Array, file: string): Tree {
  const { documents, problems, repeats = [] } = readYaml(bytes, file, TAGS);
  const mistakes = problems.filter((found) => !repeats.some(({ problem }) => problem === found));
  if (mistakes.length > 0) throw new KkError(mistakes);
  const [document = treeOf(null), second] = documents;
  if (second) throw refusal(sourceAt(file, second.line), "the file has a second document", "Take out the line ---.");
  return document;
}

/** The variables in a mapping. */
export function definitionsIn(tree: Tree, file: string): Definition[] {
  return entriesOf(tree, "the variables", file).map(([name, entry]) => ({ name, file, ...entry }));
}

/** Reads an inventory in Ansible's YAML form. */
export function readYamlInventory(document: Tree, file: string): Inventory {
  const inventory = new Inventory(file);
  const read = (name: string, tree: Tree): Group => {
    const group = inventory.group(name);
    for (const [key, { line, value }] of entriesOf(tree, `the group ${name}`, file)) {
      // One name may stand for a mapping that has only that name.
      const isName = value.kind === "scalar" && !isNull(value) && !/\s/.test(value.text);
      const members = (): [string, Entry][] =>
        isName ? [[value.text, { line, value: treeOf(null) }]] : entriesOf(value, `the ${key} of ${name}`, file);
      if (key === "vars") {
        group.definitions.push(...definitionsIn(value, file));
      } else if (key === "hosts") {
        for (const [pattern, host] of members())
          inventory.addHosts(group, pattern, host.line, definitionsIn(host.value, file));
      } else if (key === "children") {
        for (const [child, entry] of members()) inventory.addChild(group, read(child, entry.value), entry.line);
      } else {
        // Ansible passes over it with a warning, which can leave out a whole group.
        const remedy = `${suggest(key, ["hosts", "children", "vars"])} Check the indentation too.`;
        throw refusal(sourceAt(file, line), `the group ${name} cannot have the key "${key}"`, remedy);
      }
    }
    return group;
  };
  const listing = document.kind === "mapping" && document.entries.get("_meta");
  if (listing) {
    const message = "this is a listing of an inventory, which Ansible cannot read either";
    throw refusal(sourceAt(file, listing.line), message, "Run `ansible-inventory --list` again, with --yaml.");
  }
  for (const [name, { value }] of entriesOf(document, "the inventory", file)) read(name, value);
  return inventory;
}

function entriesOf(tree: Tree, what: string, file: string): [string, Entry][] {
  if (tree.kind === "mapping") return [...tree.entries];
  if (isNull(tree) || (tree.kind === "list" && tree.items.length === 0)) return [];
  throw refusal(sourceAt(file, tree.line), `${what} must be a mapping`, "Write each as NAME: with no dash before it.");
}
