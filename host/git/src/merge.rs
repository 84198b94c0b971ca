//! A three-way merge of text that never puts a change into another block that merely looks like the right one.
//!
//! A diff lines up repeated text in whichever way is shortest. So the versions are first cut into pieces at the lines
//! that each version has exactly once. diffy then merges a piece only if neither side has added or removed a repetition
//! in it.

use std::collections::HashMap;

/// The lines between two cuts: the base's, ours and theirs.
type Versions<'a> = [&'a [&'a [u8]]; 3];

/// For each line, how often it occurs and the index of its last occurrence.
type Census<'a> = HashMap<&'a [u8], (usize, usize)>;

fn census<'a>(lines: &[&'a [u8]]) -> Census<'a> {
    let mut found = Census::new();
    for (at, line) in lines.iter().enumerate() {
        let (count, last) = found.entry(line).or_default();
        (*count, *last) = (*count + 1, at);
    }
    found
}

fn count(census: &Census<'_>, line: &[u8]) -> usize {
    census.get(line).map_or(0, |(count, _)| *count)
}

/// Whether a line can identify a block. Blank lines and brackets cannot, since they repeat in any text.
fn tells(line: &[u8]) -> bool {
    line.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
}

/// The longest subsequence of `places` that is in increasing order on this side.
fn in_order(places: &[[usize; 3]], side: usize) -> Vec<[usize; 3]> {
    let (mut ends, mut earlier) = (Vec::<usize>::new(), Vec::new());
    for (at, place) in places.iter().enumerate() {
        let length = ends.partition_point(|end| places[*end][side] < place[side]);
        earlier.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        if length == ends.len() { ends.push(at) } else { ends[length] = at }
    }
    let backwards = Vec::from_iter(std::iter::successors(ends.pop(), |at| earlier[*at]));
    backwards.into_iter().rev().map(|at| places[at]).collect()
}

/// Returns None for a conflict.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let texts = [base, ours, theirs].map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let whole = texts.each_ref().map(|lines| census(lines));
    let place = |line: &&[u8]| {
        let [base, ours, theirs] = whole.each_ref().map(|it| it.get(line).filter(|it| it.0 == 1).map(|it| it.1));
        Some([base?, ours?, theirs?]).filter(|_| tells(line))
    };
    let cuts = in_order(&in_order(&Vec::from_iter(texts[0].iter().filter_map(place)), 1), 2);

    let (mut pieces, mut from) = (Vec::new(), [0; 3]);
    for end in cuts.iter().copied().chain([texts.each_ref().map(Vec::len)]) {
        pieces.push([0, 1, 2].map(|side| &texts[side][from[side]..end[side]]));
        from = end.map(|at| at + 1);
    }
    if [1, 2].into_iter().any(|side| could_mislead(&pieces, side, &whole)) {
        return None;
    }
    let cut_lines = cuts.iter().map(|cut| texts[0][cut[0]]).chain([&b""[..]]);
    let merged = pieces.into_iter().zip(cut_lines).map(|(piece, line)| Some([&merge_piece(piece)?, line].concat()));
    Some(merged.collect::<Option<Vec<_>>>()?.concat())
}

/// Whether the other side has changed a piece that `side` may have moved or copied, so that the change could land in
/// the wrong block.
fn could_mislead(pieces: &[Versions<'_>], side: usize, whole: &[Census<'_>; 3]) -> bool {
    let was_unique = |line: &[u8]| tells(line) && count(&whole[0], line) == 1;
    let is_copied = |line: &&[u8]| was_unique(line) && count(&whole[side], line) > 1;
    let has_copy = |piece: &Versions<'_>| piece[0].iter().chain(piece[side]).any(is_copied);
    let has_moved = |piece: &Versions<'_>| {
        let (before, now) = (census(piece[0]), census(piece[side]));
        let crossed = |line: &[u8]| before.contains_key(line) != now.contains_key(line);
        piece[0]
            .iter()
            .chain(piece[side])
            .any(|line| was_unique(line) && count(&whole[side], line) == 1 && crossed(line))
    };
    let filled = Vec::from_iter(pieces.iter().filter(|piece| piece.iter().any(|lines| !lines.is_empty())));
    let mut changed =
        filled.iter().enumerate().filter(|(_, piece)| ![piece[0], piece[side]].contains(&piece[3 - side]));
    changed.any(|(at, piece)| {
        // A cut may lie inside a copied block if there are copied lines on both sides of it, or if a whole copy ends or
        // starts at it.
        let doubtful = |beside: &Versions<'_>, edge: Option<&&[u8]>| {
            has_copy(piece) && has_copy(beside)
                || edge.is_some_and(|line| is_copied(line) && count(&census(beside[side]), line) > 1)
        };
        has_moved(piece)
            || filled[..at].last().is_some_and(|before| doubtful(before, before[side].last()))
            || filled.get(at + 1).is_some_and(|after| doubtful(after, after[side].first()))
    })
}

fn merge_piece(pieces @ [base, ours, theirs]: Versions<'_>) -> Option<Vec<u8>> {
    if ours == base || ours == theirs {
        return Some(theirs.concat());
    }
    if theirs == base {
        return Some(ours.concat());
    }
    let counts = pieces.map(census);
    let repeats_alike = |line: &&[u8]| {
        let [first, ours, theirs] = counts.each_ref().map(|it| count(it, line));
        !tells(line) || [ours, theirs].iter().all(|now| *now == first || *now == 0)
    };
    base.iter().all(repeats_alike).then(|| diffy::merge_bytes(&base.concat(), &ours.concat(), &theirs.concat()).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    type Block = (String, [&'static str; 5]);

    fn text(blocks: &[Block]) -> Vec<u8> {
        blocks.iter().flat_map(|(name, lines)| format!("[{name}]\n{}\n\n", lines.join("\n")).into_bytes()).collect()
    }

    #[test]
    fn a_change_lands_in_its_own_block_or_is_a_conflict() {
        const USUAL: [&str; 5] = ["host=x", "port=1", "debug=0", "tls=1", "user=me"];
        let mut merges = 0;
        for seed in 0..5000 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let base = Vec::from_iter((0..dice.usize(1..5)).map(|number| (format!("block{number}"), USUAL)));
            let (mut ours, mut theirs) = (base.clone(), base.clone());
            let (block, line) = (dice.usize(..base.len()), dice.usize(..5));
            theirs[block].1[line] = "theirs";
            // A case either removes blocks or adds them, since doing both would look like a rename.
            let removes = dice.bool();
            for turn in 0..dice.usize(1..4) {
                let at = dice.usize(..ours.len());
                match dice.usize(..4) {
                    0 if removes && ours.len() > 1 => drop(ours.remove(at)),
                    0 if !removes => ours.insert(at + dice.usize(..2), (format!("new{turn}"), USUAL)),
                    1 => ours.swap(0, at),
                    _ => ours[at].1[dice.usize(..5)] = ["ours0", "ours1", "ours2"][turn],
                }
            }
            let mut wanted = ours.clone();
            let target = wanted.iter_mut().find(|it| it.0 == base[block].0).filter(|it| it.1[line] == USUAL[line]);
            let wanted = target.map(|it| it.1[line] = "theirs").map(|()| text(&wanted));
            for merged in
                [merge(&text(&base), &text(&ours), &text(&theirs)), merge(&text(&base), &text(&theirs), &text(&ours))]
            {
                assert!(
                    merged.is_none() || merged == wanted,
                    "seed {seed}:\n{}",
                    String::from_utf8_lossy(&merged.unwrap())
                );
                merges += usize::from(merged.is_some());
            }
        }
        assert!(merges > 4000, "only {merges} of 10,000 were merged");
    }

    #[test]
    fn a_change_does_not_follow_a_line_into_a_copy_of_its_block() {
        let base = b"[a]\n1\n2\n3\n";
        assert_eq!(merge(base, b"[a]\n1\nx\ny\n[b]\n1\n2\n3\n", b"[a]\n1\n2\ntheirs\n"), None);
    }

    #[test]
    fn edits_of_one_block_merge_when_a_line_lies_between_them() {
        let base = "[a]\n1\n2\n3\n[b]\n1\n2\n3";
        let [ours, theirs, both] =
            [base.replacen('1', "x", 1), base.replacen('3', "y", 1), base.replacen("1\n2\n3", "x\n2\ny", 1)];
        assert_eq!(merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes()), Some(both.into_bytes()));
    }
}
