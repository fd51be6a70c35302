import { Document, type Tags, visit } from "yaml";

/** Characters that YAML 1.1 forbids or takes for line breaks, and that the library would write unescaped. */
const NEEDS_ESCAPE = /[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g;

/** Writes YAML for Go programs. They read YAML 1.1, in which a bare `yes` or `0644` is not a string. */
export function yamlDocuments(...documents: readonly object[]): string {
  return documents.map(yamlDocument).join("---\n");
}

/** A command line for a systemd unit, which would otherwise expand `%` and `$` and split at spaces. */
export function unitCommandLine(argv: readonly string[]): string {
  const quote = (word: string): string =>
    /^[\w@+=:,./-]+$/.test(word) ? word : JSON.stringify(word).replace(/[%$]/g, "$&$&");
  return argv.map(quote).join(" \\\n  ");
}

export function unitQuoted(text: string): string {
  return `"${text.replace(/["\\]/g, "\\$&")}"`;
}

/** The text of a unit's EnvironmentFile. */
export function environmentFile(variables: Readonly<Record<string, string>>): string {
  return Object.entries(variables)
    .map(([name, value]) => `${name}=${unitQuoted(value)}\n`)
    .join("");
}

function withoutMerge(tags: Tags): Tags {
  return tags.filter((tag) => typeof tag === "string" || tag.tag !== "tag:yaml.org,2002:merge");
}

function yamlDocument(value: object): string {
  const document = new Document(value, { version: "1.1", aliasDuplicateObjects: false, customTags: withoutMerge });
  visit(document, {
    Scalar(_, scalar): void {
      // Go's parser also takes a tab at the start of a block for indentation, and `=` and `<<` for tags.
      const text = String(scalar.value);
      if (text.search(NEEDS_ESCAPE) >= 0 || /^(\s*\t|\s+$|=$|<<$)/.test(text)) scalar.type = "QUOTE_DOUBLE";
    },
  });
  const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return document.toString({ lineWidth: 0 }).replace(NEEDS_ESCAPE, escaped);
}
