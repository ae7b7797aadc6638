# make model FILTER_DATA=DIR                   train afresh, and write $(B)/model/filter.model
# make model-scores FILTER_DATA=DIR            the same, then leave out each source of attacks in turn
# make model-update FILTER_DATA=DIR            go on training the library's own model instead
# make model-install                           make that model the library's own
# make bench-filter                            a part of make bench
# The first three also take FINDINGS=FILE.

MODEL  := $(B)/model
READER := $(B)/lib/libspace-reader.so
# Without these, JAX spends much of each step having the kernel clear fresh pages.
TRAINING_PYTHON := MALLOC_ARENA_MAX=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 \
	$(MODEL)/venv/bin/python -B

$(B)/obj/lib/filter/model.o: lib/filter/vocabulary.bin lib/filter/networks.bin

$(READER): $(call objects,lib/filter/train/reader.c) $(STATIC)
	$(LINK) -shared $^ $(call libs,$(LIB_PACKAGES)) -o $@

$(MODEL)/venv/ready: lib/filter/train/requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@

.PHONY: model model-scores model-update model-install bench-filter
model model-scores model-update: $(READER) $(MODEL)/venv/ready
	$(if $(FILTER_DATA),,$(error set FILTER_DATA to the folder with train.jsonl and dev.jsonl))
	$(TRAINING_PYTHON) lib/filter/train/main.py --work $(MODEL) --reader $(READER) \
		--data '$(FILTER_DATA)' $(if $(FINDINGS),--findings '$(FINDINGS)') \
		$(if $(NEW_VOCABULARY),--new-vocabulary) $(if $(filter model-update,$@),,--afresh) \
		train $(if $(filter model-scores,$@),leave-out)

model-install:
	cp $(MODEL)/vocabulary.bin $(MODEL)/networks.bin lib/filter
	cp $(MODEL)/filter_scores.jsonl tests/fixtures

bench-filter: $(READER) $(MODEL)/venv/ready
	@$(TRAINING_PYTHON) lib/filter/train/bench.py $(MODEL) $(READER)
