<vector id="v4_float" type="ieee_single" count="4"/>
<vector id="v2_double" type="ieee_double" count="2"/>
<vector id="v16_int8" type="int8" count="16"/>
<vector id="v8_int16" type="int16" count="8"/>
<vector id="v4_int32" type="int32" count="4"/>
<vector id="v2_int64" type="int64" count="2"/>
<union id="vec128">
  <field name="v4_float" type="v4_float"/>
  <field name="v2_double" type="v2_double"/>
  <field name="v16_int8" type="v16_int8"/>
  <field name="v8_int16" type="v8_int16"/>
  <field name="v4_int32" type="v4_int32"/>
  <field name="v2_int64" type="v2_int64"/>
  <field name="uint128" type="uint128"/>
</union>
