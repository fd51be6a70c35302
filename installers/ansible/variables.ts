import { LIMITS } from "../../plan/limits.ts";
import { type Tree, treeOf } from "../../plan/read/tree.ts";
import { memoised } from "../../shared/collections.ts";
import type { Definition, Inventory, InventoryHost } from "./inventory.ts";
import { render, Unknowable } from "./templates.ts";

/** The variables that are not in the inventory's own file. In each list, a later one overrides an earlier. */
export interface Layers {
  /** The defaults of the playbook's roles. */
  readonly defaults: ReadonlyMap<string, Definition>;
  readonly groupVars: ReadonlyMap<string, readonly Definition[]>;
  readonly hostVars: ReadonlyMap<string, readonly Definition[]>;
  readonly extraVars: readonly Definition[];
}

/** The variables of each host, by Ansible's order of precedence. A mapping replaces another, and is not merged. */
export class Variables {
  /** The definitions that a template has referred to so far. */
  readonly referenced = new Set<Definition>();
  readonly #inventory: Inventory;
  readonly #layers: Layers;
  readonly #definitions = new Map<InventoryHost, Map<string, Definition>>();
  readonly #values = new Map<InventoryHost, Map<Definition, Tree>>();
  /** How many references are being followed, which bounds one that leads back to itself. */
  #depth = 0;

  constructor(inventory: Inventory, layers: Layers) {
    this.#inventory = inventory;
    this.#layers = layers;
  }

  /** The definitions that hold for a host, without the defaults. */
  of(host: InventoryHost): ReadonlyMap<string, Definition> {
    return memoised(this.#definitions, host, () => {
      const { groupVars, hostVars, extraVars } = this.#layers;
      const groups = [this.#inventory.group("all"), ...this.#inventory.groupsOf(host)];
      const ordered = [
        groups.flatMap(({ definitions }) => definitions),
        groups.flatMap(({ name }) => groupVars.get(name) ?? []),
        host.definitions,
        hostVars.get(host.name) ?? [],
        extraVars,
      ].flat();
      return new Map(ordered.map((definition) => [definition.name, definition]));
    });
  }

  hasDefault(name: string): boolean {
    return this.#layers.defaults.has(name);
  }

  find(host: InventoryHost, name: string): Definition | undefined {
    return this.of(host).get(name) ?? this.#layers.defaults.get(name);
  }

  /** A definition's value on a host, with its references filled in. Throws Unknowable. */
  valueOf(host: InventoryHost, definition: Definition): Tree {
    const values = memoised(this.#values, host, () => new Map<Definition, Tree>());
    return memoised(values, definition, () => render(definition.value, (path) => this.#lookUp(host, path)));
  }

  #lookUp(host: InventoryHost, [name = "", ...keys]: readonly string[]): readonly [Tree, readonly string[]] {
    const [key = "", ...rest] = keys;
    const other = name === "hostvars" && this.#inventory.hosts.get(key);
    if (other) return this.#lookUp(other, rest);
    if (name === "groups" && this.#inventory.groups.has(key))
      return [treeOf(this.#inventory.hostsOf(key).map((member) => member.name)), rest];
    if (name === "inventory_hostname") return [treeOf(host.name), keys];
    if (name === "inventory_hostname_short") return [treeOf(host.name.replace(/^([^.]*[^\d.][^.]*)\..*/, "$1")), keys];
    const definition = this.find(host, name);
    if (!definition) throw new Unknowable(`refers to ${name}, which the inventory does not set`);
    if (this.#depth > LIMITS.depth) throw new Unknowable("refers to a variable that leads back to itself");
    this.referenced.add(definition);
    this.#depth++;
    try {
      return [this.valueOf(host, definition), keys];
    } catch (caught) {
      if (!(caught instanceof Unknowable) || caught.message.startsWith("refers")) throw caught;
      throw new Unknowable(`refers to ${name}, which ${caught.message}`);
    } finally {
      this.#depth--;
    }
  }
}
