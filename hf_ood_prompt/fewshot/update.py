"""One update, as a row of edits to the examples and one fit. Nothing of the model changes until the last step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..data.labels import checked_class_names, class_texts, own_spelling, readable_name, readable_names_of
from ..data.unknown import class_or_unknown
from ..detection.head import DEFAULT
from ..detection.policy import ThresholdPolicy
from ..detection.thresholds import withdrawal
from ..embedding.cache import remember_paths
from ..embedding.copies import originals, remember_sketches
from ..errors import InputError, did_you_mean, quoted, warn
from ..images.decoding import ImageSource, content_digest, source_name
from .adapter import Adapter
from .answers import Answers
from .change import Change
from .comparison import decisions_of, describe_change
from .examples import Examples, Photo, Role, WordSearch
from .fit import fit_head
from .memory import identities_of
from .quality import quality_warnings
from .support import Words
from .weights import LEARNED, TERMS, WORDS
from .words import SAME_TEXT_COSINE, texts_matter, with_negatives, with_searches


def _warn_of_strangers(sources: Sequence[ImageSource]) -> None:
    if sources:
        warn(
            f"The model does not hold {quoted(list(map(source_name, sources)))}, so there is nothing of that to forget."
        )


class Update:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.backbone = adapter.backbone
        self.old = adapter.fitted("`update`")
        self.examples = self.old.examples
        self.policy = self.old.head.policy
        self.readable_names = dict(adapter.readable_names)
        self.encoded_texts = adapter.class_texts
        """What each class's embeddings are of."""
        self.context_rows = {name: row for row, name in enumerate(self.examples.classes)}
        self.renamed: dict[str, str] = {}
        self.added: list[str] = []
        self.forgotten = 0
        self.words_are_stale = False
        self.notes: list[str] = []
        self.contradictions: list[str] = []
        self.is_first = self.examples.training is None
        if self.is_first:
            terms = None if adapter.prompts_decide_alone else [name for name in TERMS if name not in LEARNED]
            record = {"data": "class names and updates", "settings": {}}
            self.examples = self.examples.changed(terms=terms, training=record, declared=self.examples.classes)

    def _class(self, name: str, verb: str) -> str:
        classes = self.examples.classes
        if (own := own_spelling(checked_class_names([name])[0], classes)) not in classes:
            raise InputError(
                f"There is no class {name!r} to {verb}.{did_you_mean(name, classes)} It has {quoted(classes)}."
            )
        return own

    def rename(self, new_names: Mapping[str, str]) -> None:
        renamed = {self._class(old, "rename"): checked_class_names([new])[0].strip() for old, new in new_names.items()}
        if rejects := [new for new in renamed.values() if class_or_unknown(new, self.examples.classes) is None]:
            raise InputError(f"{quoted(rejects)} means photos to reject. To reject a class's photos, retire it.")
        if len(renamed) < len(new_names):
            raise InputError(f"{quoted(list(new_names))} rename one class twice. Give it one new name.")
        labels = dict.fromkeys([*self.examples.classes, *(photo.label for photo in self.examples.photos)])
        taken = [name for name in labels if name is not None and name not in renamed]
        for old, new in renamed.items():
            if (own := own_spelling(new, taken)) in taken:
                raise InputError(
                    f"Cannot rename {old!r} to {new!r}: {own!r} is a class, or one that was retired. Choose another "
                    "name. To merge two classes, add the photos of one to the other."
                )
            taken.append(new)
        self.renamed = {old: new for old, new in renamed.items() if old != new}
        if self.renamed:
            self.examples = self.examples.renamed(self.renamed)
            tables: list[dict[str, Any]] = [self.readable_names, self.encoded_texts, self.context_rows]
            self.readable_names, self.encoded_texts, self.context_rows = (
                {renamed.get(name, name): value for name, value in table.items()} for table in tables
            )

    def plan_classes(self, named: Sequence[str], remove: Sequence[str], readable_names: Mapping[str, str]) -> list[str]:
        """Check the classes before any photo is encoded, and return those to retire."""
        retired = list(dict.fromkeys(self._class(name, "retire") for name in remove))
        if both := [name for name in retired if name in named]:
            raise InputError(f"The class {quoted(both)} is both retired and added to. Choose one.")
        kept = [name for name in self.examples.classes if name not in retired]
        every = list(dict.fromkeys([*kept, *named]))
        if not every:
            raise InputError("That would retire every class. Keep at least one.")
        for name in every[len(kept) :]:
            if hint := did_you_mean(name, kept, cutoff=0.8):
                warn(f"{name!r} becomes a new class.{hint}")
        # A retired class comes back with the text that it had.
        was_held = {photo.label for photo in self.examples.photos}
        for text, name in self.examples.named_by.items():
            if name in every[len(kept) :] and name in was_held and text != readable_name(name):
                self.readable_names[name] = text
        spelled = {own_spelling(name, every): text for name, text in readable_names.items()}
        self.readable_names |= readable_names_of(every, spelled)
        self.adapter.check_texts(list(self._texts_to_encode(every).values()), [])
        return retired

    def _texts_to_encode(self, classes: Sequence[str]) -> dict[str, str]:
        def is_encoded(name: str, text: str) -> bool:
            old = self.encoded_texts.get(name)
            return old is not None and (old == text or self.backbone.tokenize(old) == self.backbone.tokenize(text))

        pairs = zip(classes, class_texts(classes, self.readable_names), strict=True)
        return {name: text for name, text in pairs if not is_encoded(name, text)}

    def forget(self, photos: Answers, named: Sequence[str]) -> None:
        """With their copies."""
        examples = self.examples
        held = identities_of(examples.photos, examples)
        matches = []
        for same, copies in zip(photos.identities.same_among(held), photos.identities.copies_among(held), strict=True):
            # Under a fixed camera, a photo of another class may pass for a copy.
            labels = {examples.photos[row].label for row in same or copies}
            matches.append([row for row in copies if examples.photos[row].label in labels])
        _warn_of_strangers([each for each, rows in zip(photos.sources, matches, strict=True) if not rows])
        if not (gone := {examples.photos[row] for rows in matches for row in rows}):
            return
        digests = {digest for photo in gone for digest in (photo.digest, photo.original) if digest}
        gone |= {photo for photo in examples.photos if {photo.digest, photo.original} & digests}
        self._drop(gone, digests, named)

    def forget_files(self, sources: Sequence[ImageSource], named: Sequence[str]) -> None:
        """These very files. A copy takes the place of its original."""
        files = {content_digest(source): source for source in sources}
        gone = {photo for photo in self.examples.photos if photo.digest in files}
        digests = {photo.digest for photo in gone}
        _warn_of_strangers([source for digest, source in files.items() if digest not in digests])
        if gone:
            self._drop(gone, digests, named)

    def _drop(self, gone: set[Photo], digests: set[str], named: Sequence[str]) -> None:
        """A class that came with its photos goes with the last of them, unless it is `named` in this update."""
        examples = self.examples
        self.forgotten, left = len(gone), [photo for photo in examples.photos if photo not in gone]
        guessed = set() if examples.calibration_is_labelled else set(examples.calibration)
        emptied = {photo.label for photo in gone - guessed} - {photo.label for photo in left if photo not in guessed}
        dropped = [name for name in examples.classes if name in emptied - {*examples.declared, *named}]
        searches = (replace(s, classes=tuple(n for n in s.classes if n not in dropped)) for s in examples.searches)
        record = dict(examples.training or {})
        record["crops"] = [example for example in record.get("crops", []) if example["digest"] not in digests]
        self.examples = examples.without_classes(dropped).with_photos(
            left, searches=tuple(search for search in searches if search.classes), training=record
        )
        self.words_are_stale = any(photo.guides_words for photo in gone)
        if dropped:
            self.notes.append(f"The class {quoted(dropped)} has no photo left, and is gone.")
        if record["settings"].get("steps") and any(p.role is Role.SUPPORT and not p.answered for p in gone):
            message = (
                "The learned prompts were trained on a forgotten photo, and keep a trace of it until you train anew."
            )
            self.notes.append(message)

    def set_classes(self, named: Sequence[str], declared: Sequence[str], retired: Sequence[str]) -> None:
        """A retired class's name counts against an image, and no word that names a new class does."""
        examples = self.examples
        self.added = [name for name in dict.fromkeys(named) if name not in examples.class_ids]
        if named_by := {self.encoded_texts[name]: name for name in retired}:
            new = {text: name for text, name in named_by.items() if text not in examples.negatives.words}
            rows = [self.context_rows[name] for name in new.values()]
            examples = examples.without_classes(retired).changed(
                negatives=examples.negatives + Words(tuple(new), self.old.examples.zero_shot[rows]),
                named_by={**examples.named_by, **named_by},
            )
        if not (examples.classes or self.added):
            raise InputError("That would leave no class. Keep at least one.")
        self.encoded_texts = {name: self.encoded_texts[name] for name in examples.classes}
        if texts := self._texts_to_encode([*examples.classes, *self.added]):
            like = [self.context_rows.get(name) for name in texts]
            zero_shot, names, prompts, rows = self.adapter.embed_classes(list(texts.values()), like)
            self.context_rows |= zip(texts, rows, strict=True)
            pairs = (examples.negatives.embeddings @ zero_shot.T > SAME_TEXT_COSINE).nonzero().tolist()
            named_by = {**examples.named_by, **{examples.negatives.words[word]: list(texts)[k] for word, k in pairs}}
            examples = examples.with_class_texts(list(texts), zero_shot, names, prompts).changed(named_by=named_by)
            self.words_are_stale |= bool(reworded := [name for name in texts if name not in self.added])
            self.notes += [f"The text encoder now reads {name!r} as {texts[name]!r}." for name in reworded]
        if back := sum(photo.label in self.added for photo in examples.photos):
            self.notes.append(
                f"{back} photos of a class that was retired are its shots again, or held out, as they were before."
            )
        self.examples = replace(examples, declared=tuple(dict.fromkeys([*examples.declared, *declared])))

    def learn(self, answers: Answers) -> None:
        """A photo that the model holds already takes its new answer, and a copy of one counts once."""
        self.contradictions += answers.contradictions
        if not answers.sources:
            return
        examples = self.examples
        held = identities_of(examples.photos, examples)
        photos: list[Photo | None] = list(examples.photos)
        same, copies = answers.identities.same_among(held), answers.identities.copies_among(held)
        first, digests = originals(answers.identities.sketches, answers.labels), answers.identities.digests
        left_calibration: set[str | None] = set()
        for row, (features, label) in enumerate(zip(answers.features, answers.labels, strict=True)):
            original, place, guides = "" if first[row] == row else digests[first[row]], None, label in self.added
            for other in copies[row]:
                if (old := photos[other]) is None:
                    continue
                if old.role is Role.CALIBRATION and (other in same[row] or old.label == label):
                    photos[other] = None
                    left_calibration.add(old.label)
                elif other in same[row]:
                    photos[other], place = None, other if place is None else place
                    guides |= old.guides_words and old.label == label
                    self._note_replaced(old, source_name(answers.sources[row]), label)
                elif old.role is Role.SUPPORT and old.label == label:
                    original = old.digest
            role = Role.COPY if original else Role.SUPPORT
            photo = Photo(features.clone(), label, digests[row], role, True, guides, original=original)
            photo = replace(photo, confirmed=bool(same[row]))
            if place is None:
                photos.append(photo)
            else:
                photos[place] = photo
        is_random = examples.calibration_is_random and left_calibration <= {None}
        self.examples = examples.with_photos(filter(None, photos), calibration_is_random=is_random)
        if None in left_calibration:
            self._give_up_fpr()
        if count := sum(photo.role is Role.COPY and photo.digest in digests for photo in self.examples.photos):
            warn(f"{count} of these photos are copies of others. They are decided as answered, but count only once.")

    def _give_up_fpr(self) -> None:
        """The owner answers for the hardest unknown photos. Set on the rest, the threshold would sink."""
        examples = self.examples
        before = self.old.head.thresholds.get(DEFAULT)
        tpr = before.tpr if before and before.fpr and 0 < before.tpr < 1 else self.policy.tpr
        photos = (photo for photo in examples.photos if photo.role is not Role.CALIBRATION or photo.label is not None)
        self.examples = examples.with_photos(photos)
        self.policy = replace(self.policy, fpr=None, tpr=tpr)

    def _note_replaced(self, old: Photo, name: str, label: str | None) -> None:
        if (earlier := old.label if old.label in self.examples.class_ids else None) != label:
            self.contradictions.append(
                f"{name!r} was learned as {earlier or 'unknown'!r} before. "
                f"The new answer, {label or 'unknown'!r}, replaces that."
            )

    def set_words(self, negatives: Sequence[str], vetoed: Sequence[str], count: int | None) -> None:
        examples = with_negatives(self.examples, negatives, self.backbone)
        if vetoed:
            words, mined = examples.negatives.words, examples.candidates.words
            strangers = [word for word in vetoed if word not in (*words, *mined, *examples.vetoed)]
            if strangers and not (self.is_first or self.added):
                warn(f"There is no word {quoted(strangers)} to strike out.{did_you_mean(strangers[0], mined)}")
            kept = examples.negatives.at(row for row, word in enumerate(words) if word not in vetoed)
            examples = examples.changed(negatives=kept, vetoed=tuple(dict.fromkeys([*examples.vetoed, *vetoed])))
        texts, new = class_texts(examples.classes, self.readable_names), self.added
        new = list(examples.classes) if self.is_first else new
        if count and not (new and WORDS in (examples.terms or ())):
            warn("`words` is for new classes of a model that mines look-alike words, so none were tried.")
        if WORDS in (examples.terms or ()):
            if self.words_are_stale and self.backbone.has_text_tower:
                examples = with_searches(examples, examples.searches, texts, self.backbone, afresh=True)
            elif self.words_are_stale:
                self.notes.append("Without the text tower, the look-alike words that a forgotten photo led to stay.")
            if (new or self.words_are_stale) and self.backbone.has_text_tower:
                examples = self._with_put_off_search(examples, new, texts)
            if new:
                examples = with_searches(examples, [WordSearch(tuple(new), count)], texts, self.backbone)
        self.examples = examples

    def _with_put_off_search(self, examples: Examples, new: Sequence[str], texts: Sequence[str]) -> Examples:
        """Training finds no words while the names have no weight. Other classes or texts may have given them some."""
        searched = {name for search in examples.searches for name in search.classes}
        waiting = tuple(name for name in examples.classes if name not in searched and name not in new)
        if not (waiting and texts_matter(examples)):
            return examples
        return with_searches(examples, [WordSearch(waiting, None)], texts, self.backbone)

    def spare_new_classes(self, answers: Answers) -> None:
        """What was unknown before its class existed must not count against that class now."""
        examples, just_given = self.examples, set(answers.identities.digests)
        unknown = [*examples.outliers, *examples.unknown_calibration]
        earlier = [photo for photo in unknown if photo.label is None and photo.digest not in just_given]
        if not (self.added and earlier):
            return
        known = [photo for photo in examples.photos if photo.label in examples.class_ids]
        plain = fit_head(replace(examples, photos=tuple(known), training=None), ThresholdPolicy(self.policy.tpr)).head
        features = examples.features_of(earlier)
        # A few photos of the new class would already hold the threshold above it, so there the label alone decides.
        rows = zip(earlier, decisions_of(plain, features), plain.predict(features).labels.tolist(), strict=True)
        decided = ((p, examples.classes[label] if p.role is Role.CALIBRATION else name) for p, name, label in rows)
        if resembles := {photo: name for photo, name in decided if name in self.added}:
            photos = (replace(p, resembles=resembles[p]) if p in resembles else p for p in examples.photos)
            self.examples = examples.with_photos(photos)
            self.notes.append(
                f"{len(resembles)} photos that were given as unknown look like a new class. They no longer count "
                "against other photos, though those that you answered for are still rejected."
            )

    def apply(self, answers: Answers, tpr: float | None) -> Change:
        examples = self.examples
        policy = self.policy if tpr is None else ThresholdPolicy(float(str(tpr)), doubted=self.policy.doubted)
        record = dict(examples.training or {})
        old_names = [self.renamed.get(n, n) for n in self.old.examples.classes]
        record["settings"] = record["settings"] | {"updates": record["settings"].get("updates", 0) + 1}
        crops = [(examples.class_ids.get(old_names[each["label"]]), each) for each in record.get("crops", [])]
        record["crops"] = [each | {"label": label} for label, each in crops if label is not None]
        new = fit_head(replace(examples, training=record), policy, self.old)
        head = new.head
        calibration = examples.features_of(examples.calibration)
        change = describe_change(self.old, new, calibration, answers, self.renamed, tpr is not None)
        change = replace(
            change,
            contradictions=self.contradictions + change.contradictions,
            notes=self.notes + change.notes,
            forgotten=self.forgotten,
        )
        remember_paths(answers.identities.digests, answers.sources)
        remember_sketches(answers.identities.digests, answers.identities.sketches)
        readable_names = {name: text for name, text in self.readable_names.items() if name in examples.class_ids}
        self.adapter.set_classes(new, readable_names, [self.context_rows[name] for name in examples.classes])
        for contradiction in change.contradictions:
            warn(f"Contradiction: {contradiction}")
        if withdrawn := withdrawal(self.old.head.thresholds, head.thresholds):
            warn(withdrawn)
        if worse := [str(each) for each in change.by_class if each.is_worse]:
            warn(
                f"This update made {'a class' if len(worse) == 1 else f'{len(worse)} classes'} worse. Right and "
                f"accepted: {'; '.join(worse[:5])}. Check the new answers, add photos, or forget what did it."
            )
        for message in quality_warnings(head.quality or {}):
            warn(message)
        return change
