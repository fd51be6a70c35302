interface Split {
  /** Everyone else's lines, with their line ends, on either side of the first block. */
  readonly before: string;
  readonly after: string;
  readonly found: boolean;
}

export function markerLines(marker: string): [begin: string, end: string] {
  return [`# BEGIN ${marker}`.trim(), `# END ${marker}`.trim()];
}

/**
 * The text with exactly one block: where the first was, else at the end.
 * `earlier` is the block's last content, by which its lines are known if a marker has been lost.
 */
export function withBlock(text: string, marker: string, content: string, earlier = ""): string {
  const [begin, end] = markerLines(marker);
  const { before, after } = split(text, marker, `${content}\n${earlier}`);
  return `${ended(before)}${begin}\n${ended(content)}${end}\n${after}`;
}

export function withoutBlock(text: string, marker: string, content: string): string {
  const { before, after } = split(text, marker, content);
  return before + after;
}

export function hasBlock(text: string, marker: string): boolean {
  return split(text, marker, "").found;
}

/** The lines between the first two markers, or undefined if there is no whole block. */
export function contentOfBlock(text: string, marker: string): string | undefined {
  const [begin, end] = markerLines(marker);
  const lines = text.split(/(?<=\n)/);
  const first = lines.findIndex((line) => line.trim() === begin);
  const last = lines.findIndex((line, at) => at > first && line.trim() === end);
  return first < 0 || last < 0 ? undefined : lines.slice(first + 1, last).join("");
}

/**
 * Takes the blocks out of a text. A marker with no partner takes with it only the lines next to it that are known to be
 * the block's.
 */
function split(text: string, marker: string, known: string): Split {
  const [begin, end] = markerLines(marker);
  const lines = text.split(/(?<=\n)/);
  const bare = lines.map((line) => line.trim());
  const ours = new Set(known.split("\n").flatMap((line) => line.trim() || []));
  const marks = bare.flatMap((line, at) => (line === begin || line === end ? [at] : []));
  const dropped = new Set<number>();
  for (const [index, at] of marks.entries()) {
    const next = marks[index + 1] ?? -1;
    if (dropped.has(at)) continue;
    dropped.add(at);
    if (bare[at] === begin && bare[next] === end) {
      for (let line = at + 1; line <= next; line += 1) dropped.add(line);
    } else {
      const direction = bare[at] === begin ? 1 : -1;
      for (let line = at + direction; ours.has(bare[line] ?? ""); line += direction) dropped.add(line);
    }
  }
  const first = marks[0] ?? lines.length;
  return {
    before: lines.filter((_, at) => at < first && !dropped.has(at)).join(""),
    after: lines.filter((_, at) => at > first && !dropped.has(at)).join(""),
    found: marks.length > 0,
  };
}

function ended(text: string): string {
  return text === "" || text.endsWith("\n") ? text : `${text}\n`;
}
